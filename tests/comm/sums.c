#include "tests/comm/sums.h"

#include <stdio.h>

#include "cpp/comm/plan.h"
#include "tests/support/addends.h"
#include "tests/support/placement.h"

enum { RESIDUAL = -1 };  // In place of a rank.

// With small chunks, small tensors take the route of large ones.
const sum_case sum_cases[] = {
    {"a token", 1, 576, NBK_F32, NBK_BF16, NBK_BF16, OVER_RESIDUAL, .chunk_bytes = 4096},
    {"even slices", 3, 1120, NBK_F32, NBK_BF16, NBK_BF16, OVER_RESIDUAL, .chunk_bytes = 8192},
    {"slices and a rest", 5, 203, NBK_F32, NBK_F16, NBK_F32, APART, 1024, .is_shifted = true},
    {"in place", 7, 100, NBK_F32, NBK_F32, NBK_DTYPE_NONE, OVER_IN, .chunk_bytes = 512},
    {"widening", 2, 333, NBK_BF16, NBK_F32, NBK_F16, APART, 256, .is_shifted = true},
    {"halves in place", 1, 77, NBK_F16, NBK_F16, NBK_F16, OVER_IN, .chunk_bytes = 256},
    {"one element", 1, 1, NBK_F32, NBK_BF16, .chunk_bytes = 256},
    {"empty", 0, 64, NBK_F32, NBK_BF16, NBK_BF16, .chunk_bytes = 256},
    {0}};

void sum_create(rank_sum *self, const sum_case *which, int32_t rank, int32_t ranks,
                nbk_device device) {
  test_layout layout = CONTIGUOUS(which->rows, which->columns);
  layout.offset = which->is_shifted && rank % 2;
  const int64_t bytes = (int64_t)nbk_slots_bytes(ranks, which->chunk_bytes);
  *self = (rank_sum){.which = which,
                     .rank = rank,
                     .ranks = ranks,
                     .in = test_tensor_create_on(device, which->in, layout),
                     .residual = test_tensor_create_on(
                         device, which->residual ? which->residual : NBK_F32, layout),
                     .apart = test_tensor_create_on(device, which->out, layout),
                     .workspace = test_tensor_create_on(
                         device, NBK_U8, (test_layout){1, {bytes}, {1}, layout.offset, 0})};
  test_tensor *places[] = {&self->apart, &self->in, &self->residual};
  self->out = places[rank % 2 ? APART : which->place];
  self->exec = exec_with_workspace(NULL, &self->workspace);
  snprintf(self->label, sizeof self->label, "%s, rank %d of %d", which->name, rank, ranks);
}

void sum_destroy(rank_sum *self) {
  test_tensor *all[] = {&self->in, &self->residual, &self->apart, &self->workspace};
  for (int i = 0; i < COUNT_OF(all); ++i) test_tensor_destroy(all[i]);
}

const nbk_view *sum_residual(const rank_sum *self) {
  return self->which->residual ? &self->residual.view : NULL;
}

// Any rank can work out the values of all.
static uint64_t code_of(nbk_dtype dtype, int32_t rank, int64_t index, uint64_t seed) {
  uint64_t random = seed << 56 ^ (uint64_t)(rank + 1) << 40 ^ (uint64_t)index;
  return addend_code(dtype, &random);
}

static float value_of(nbk_dtype dtype, int32_t rank, int64_t index, uint64_t seed) {
  return (float)oracle_value(dtype, code_of(dtype, rank, index, seed));
}

void sum_fill(rank_sum *self, uint64_t seed) {
  const sum_case *which = self->which;
  uint64_t random = seed;
  test_tensor *all[] = {&self->in, &self->residual, &self->apart, &self->workspace};
  for (int i = 0; i < COUNT_OF(all); ++i) test_tensor_scramble(all[i], &random);
  for (int64_t i = 0; i < which->rows * which->columns; ++i) {
    test_set(&self->in.expected, i, code_of(which->in, self->rank, i, seed));
    if (which->residual)
      test_set(&self->residual.expected, i, code_of(which->residual, RESIDUAL, i, seed));
  }
  for (int i = 0; i < COUNT_OF(all); ++i) test_tensor_upload(all[i]);
}

void sum_verify(rank_sum *self, uint64_t seed) {
  const sum_case *which = self->which;
  for (int64_t i = 0; i < which->rows * which->columns; ++i) {
    float total = value_of(which->in, 0, i, seed);
    for (int32_t rank = 1; rank < self->ranks; ++rank) total += value_of(which->in, rank, i, seed);
    if (which->residual) total += value_of(which->residual, RESIDUAL, i, seed);
    test_set(&self->out->expected, i,
             oracle_code(which->out, total, NBK_OVERFLOW_NONFINITE, NBK_ROUND_NEAREST_EVEN));
  }
  sum_verify_untouched(self);
}

void sum_verify_untouched(rank_sum *self) {
  test_tensor *all[] = {&self->in, &self->residual, &self->apart};
  for (int i = 0; i < COUNT_OF(all); ++i) test_tensor_verify(all[i], self->label);
  test_tensor_verify_guards(&self->workspace, self->label);
}
