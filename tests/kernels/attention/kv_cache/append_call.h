// One append with random operands, for the harness. It expects the bits of a separate norm and
// rotation, and then of the quantizer's oracle.
#ifndef TESTS_KERNELS_ATTENTION_KV_CACHE_APPEND_CALL_H
#define TESTS_KERNELS_ATTENTION_KV_CACHE_APPEND_CALL_H

#include "tests/kernels/attention/kv_cache/caches.h"

enum { TOKENS = 9, POSITIONS = 11, Q_HEADS = 5, LARGEST_HEAD = 576 };
enum {
  INTERLEAVED = 1,
  NO_Q = 2,
  IN_PLACE = 4,
  BAD_SLOT = 8,
  BAD_POSITION = 16,
  EVERY_WAY = 32,
  STRIDED = 64,
  CONSTANT = 128,
  NO_V = 256,
  Q_NORM = 512,
  K_NORM = 1024,
  NORMS = Q_NORM | K_NORM,
  PLUS_ONE = 2048,
  V_NORM = 4096,
  LATENT_NORM = 8192,  // K_NORM covers only the elements before the offset.
  INTERLEAVED_SECTIONS = 16384,
  Q_ALONE = 32768  // nbk_rope_apply
};

typedef struct append_case {
  int scheme;  // Of K. V has the next.
  cache_shape shape;
  nbk_dtype plain;
  int64_t pairs;
  nbk_dtype table;
  unsigned flags;
} append_case;

typedef struct append_extras {
  cache_extras k;
  int64_t offset;
  int64_t q_skipped;  // How much shorter q's heads are than k's.
  nbk_dtype norm;     // The weights' format, if not that of k.
  bool has_strided_norms;
  int64_t sections[3];
} append_extras;

typedef struct append {
  append_case which;
  append_extras extras;
  test_cache caches[2];
  test_tensor qkv, slots, positions, table, q_out, q_norm, k_norm;
} append;

test_call append_create(append *self, append_case which);
void append_destroy(append *self);

// With test_every_way if the case says so, or else test_directly.
void check_append(append_case which);
void check_append_with(append_case which, append_extras extras);

#endif  // TESTS_KERNELS_ATTENTION_KV_CACHE_APPEND_CALL_H
