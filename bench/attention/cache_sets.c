#include "bench/attention/cache_sets.h"

#include <stdlib.h>

// One token is too little for any graph to cycle through COLD_BYTES of them, so the timer clears L2
// between replays instead.
enum { MOST_SETS = 2048, SAMPLES = 17 };

static void create_indices(cache_sets *self, cache_sizes sizes) {
  const int64_t tokens = self->tokens;
  const int64_t rows = (int64_t)self->count * sizes.page_rows;
  int32_t *pages = allocate((size_t)(rows * self->pages) * sizeof *pages);
  int32_t *slots = allocate((size_t)(self->count * tokens) * sizeof *slots);
  int32_t *positions = allocate((size_t)tokens * sizeof *positions);
  shuffle(pages, rows * self->pages, 1);
  for (int64_t i = 0; i < self->count * tokens; ++i) {
    const int32_t token = positions[i % tokens] = (int32_t)(i % tokens);
    const int32_t page = pages[i / tokens * self->pages + token / sizes.page_size];
    slots[i] = page * sizes.page_size + token % sizes.page_size;
  }
  self->tensors[PAGES] = upload_indices(nbk_cuda(0), pages, 2, (int64_t[]){rows, self->pages});
  self->tensors[SLOTS] = upload_indices(nbk_cuda(0), slots, 2, (int64_t[]){self->count, tokens});
  self->tensors[POSITIONS] = upload_indices(nbk_cuda(0), positions, 1, &tokens);
  const nbk_view *length = add_to_cache_sets(self, LENGTH, NBK_I32, 1, (int64_t[]){1});
  require(nbk_fill_constant(NULL, length, (double)tokens));
}

cache_sets *create_cache_sets(const bench_case *given, cache_sizes sizes) {
  cache_sets *self = allocate(sizeof *self);
  self->parameters = given->parameters;
  self->count = (int)nbk_min(nbk_div_ceil(COLD_BYTES, sizes.bytes), MOST_SETS);
  self->tokens = sizes.tokens;
  self->pages = nbk_div_ceil(sizes.tokens, sizes.page_size);
  create_indices(self, sizes);
  add_to_cache_sets(self, ANGLES, NBK_F32, 3, (int64_t[]){2, sizes.tokens, sizes.rotated / 2});
  const nbk_view cosines = cache_set_view(self, ANGLES, 0);
  require(nbk_fill_constant(NULL, &cosines, 1));
  return self;
}

void release_cache_sets(void *sets) {
  cache_sets *self = sets;
  for (int i = 0; i < TENSORS; ++i) nbk_tensor_destroy(&self->tensors[i]);
  free(self);
}

const nbk_view *add_to_cache_sets(cache_sets *self, int tensor, nbk_dtype dtype, int32_t rank,
                                  const int64_t *shape) {
  require(nbk_tensor_create(&self->tensors[tensor], dtype, nbk_cuda(0), rank, shape, NULL));
  require(nbk_fill_constant(NULL, &self->tensors[tensor].view, 0));
  return &self->tensors[tensor].view;
}

nbk_view cache_set_view(const cache_sets *self, int tensor, int index) {
  return view_at(&self->tensors[tensor].view, 0, index);
}

nbk_page_table cache_set_table(const cache_sets *self, int row) {
  return (nbk_page_table){sizeof(nbk_page_table), 0,
                          nbk_view_range(self->tensors[PAGES].view, 0, row, 1),
                          .lengths = self->tensors[LENGTH].view};
}

bool samples_match(cache_sets *self, bool (*matches)(cache_sets *self, int set, int64_t token)) {
  bool correct = true;
  for (int i = 0; i < SAMPLES; ++i) {
    correct &= matches(self, i * (self->count - 1) / (SAMPLES - 1),
                       i * (self->tokens - 1) / (SAMPLES - 1));
  }
  return correct;
}
