// A paged K or V cache for tests, and what the tests of its ops share.
#ifndef TESTS_KERNELS_ATTENTION_KV_CACHE_CACHES_H
#define TESTS_KERNELS_ATTENTION_KV_CACHE_CACHES_H

#include "tests/support/harness.h"

typedef enum cache_scaling { UNSCALED, PER_TENSOR, PER_HEAD, PER_TOKEN } cache_scaling;

typedef struct cache_scheme {
  nbk_dtype data;
  cache_scaling scaling;
  nbk_dtype scales;
  nbk_dtype zero_points;
  int64_t group;
} cache_scheme;

enum { CACHE_SCHEMES = 12, MLA_SCHEME = CACHE_SCHEMES, CACHE_PARTS = 3 };
extern const cache_scheme cache_schemes[CACHE_SCHEMES + 1];

typedef struct cache_shape {
  int64_t pages;
  int64_t page_size;
  int64_t heads;
  int64_t head_size;
  bool is_head_major;  // With the pages in reverse, and the groups of a head apart.
  int32_t byte_shift;
} cache_shape;

// What only K may have.
typedef struct cache_extras {
  bool is_rotated;
  int64_t tail;  // How many of a head's elements.
} cache_extras;

typedef struct test_cache {
  cache_scheme scheme;
  cache_shape shape;
  test_tensor parts[CACHE_PARTS];  // Data, scales, zero points.
  int present;                     // How many of them there are,
  int paged;                       // and how many have pages.
  cache_extras extras;
  test_tensor tail;
  nbk_cache cache;
} test_cache;

test_cache test_cache_create(nbk_device device, cache_scheme scheme, cache_shape shape);
test_cache test_cache_create_with(nbk_device device, cache_scheme scheme, cache_shape shape,
                                  cache_extras extras);
void test_cache_destroy(test_cache *self);

// The expected [heads, head size] of one slot. Without scales, only `codes` is set.
nbk_quantized test_cache_slot(const test_cache *self, int64_t slot);

// The expected [heads, tail] of one slot.
nbk_view test_cache_tail(const test_cache *self, int64_t slot);

// NBK_CACHE_HADAMARD's rotation of [heads, head size] of f32, in place.
void test_cache_rotate(const nbk_view *heads);

// Marks every slot as one that the op leaves alone, or one slot as written.
void test_cache_keep_all(test_cache *self);
void test_cache_mark_written(test_cache *self, int64_t slot);

// Ordinary scales, and 0 for head 1.
void test_cache_draw_scales(const test_cache *self, uint64_t *random);

// The view at one index of its first axis, without that axis.
nbk_view test_index(const nbk_view *view, int64_t index);

void test_set_value(const nbk_view *view, int64_t index, double value);
void test_fill(const nbk_view *view, double value);
int64_t test_get_index(const nbk_view *view, int64_t index);
void test_cast(const nbk_view *out, const nbk_view *in);
void test_list(test_tensor **list, test_tensor *tensor);

#endif  // TESTS_KERNELS_ATTENTION_KV_CACHE_CACHES_H
