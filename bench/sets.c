#include "bench/sets.h"

#include <stdlib.h>

enum { MOST_SETS = 2048 };

tensor_sets *create_sets(const bench_case *given, int64_t bytes) {
  tensor_sets *self = allocate(sizeof *self);
  *self = (tensor_sets){.device = {given->device, 0},
                        .count = (int)nbk_min(nbk_div_ceil(COLD_BYTES, bytes), MOST_SETS),
                        .parameters = given->parameters};
  return self;
}

void release_sets(void *sets) {
  tensor_sets *self = sets;
  for (int i = 0; i < MOST_SET_TENSORS; ++i) nbk_tensor_destroy(&self->tensors[i]);
  free(self);
}

const nbk_view *add_to_sets(tensor_sets *self, int index, nbk_dtype dtype, int64_t rows,
                            int64_t columns) {
  nbk_tensor *tensor = &self->tensors[index];
  const nbk_fill_options seed = {.struct_size = sizeof seed, .seed = (uint64_t)index};
  require(nbk_tensor_create(tensor, dtype, self->device, columns ? 3 : 2,
                            (int64_t[]){self->count, rows, columns}, NULL));
  require(
      nbk_fill_normal(NULL, &tensor->view, 0, nbk_format_of(dtype).kind == NBK_KIND_FLOAT, &seed));
  return &tensor->view;
}

nbk_view view_in_set(const tensor_sets *self, int index, int set) {
  return view_at(&self->tensors[index].view, 0, set);
}

nbk_tensor last_row(const tensor_sets *self, int index) {
  nbk_view view = view_in_set(self, index, self->count - 1);
  if (view.rank == 2) view = view_at(&view, 0, view.shape[0] - 1);
  return floats_on_host(&view);
}
