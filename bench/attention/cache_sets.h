// What the cases of the cache's ops share: sets of tokens, each with shuffled pages of its own.
#ifndef BENCH_ATTENTION_CACHE_SETS_H
#define BENCH_ATTENTION_CACHE_SETS_H

#include "bench/bench.h"

enum {
  INPUT,
  DATA,
  SCALES,
  ZERO_POINTS,
  SLOTS,
  PAGES,
  LENGTH,
  ANGLES,
  POSITIONS,
  NORM,
  OUT,
  TENSORS
};

typedef struct cache_sets {
  const void *parameters;
  int count;
  int64_t tokens;  // Of one set,
  int64_t pages;   // as are these.
  nbk_tensor tensors[TENSORS];
  nbk_cache caches[2];
} cache_sets;

typedef struct cache_sizes {
  int64_t tokens;
  int32_t page_size;
  int32_t page_rows;  // That each set has in PAGES. The slots are in the first `count` rows.
  int64_t rotated;    // Elements of a head.
  int64_t bytes;      // That one call reads.
} cache_sizes;

// With SLOTS, PAGES, LENGTH, POSITIONS and ANGLES. Every angle is 0, which costs the same as any
// other, and leaves an input as it was for the next replay.
cache_sets *create_cache_sets(const bench_case *given, cache_sizes sizes);
void release_cache_sets(void *sets);

// Makes one of the tensors, with zeros.
const nbk_view *add_to_cache_sets(cache_sets *self, int tensor, nbk_dtype dtype, int32_t rank,
                                  const int64_t *shape);

// At an index of the tensor's first axis.
nbk_view cache_set_view(const cache_sets *self, int tensor, int index);

// Of one request, with the pages in this row of PAGES.
nbk_page_table cache_set_table(const cache_sets *self, int row);

// Tries tokens and sets from the first to the last.
bool samples_match(cache_sets *self, bool (*matches)(cache_sets *self, int set, int64_t token));

#endif  // BENCH_ATTENTION_CACHE_SETS_H
