// Times nbk_weight_pack, and nbk_weight_dequantize to bf16. One round trip checks either.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bench/matmul/matmul.h"

enum { SAMPLES = 65 };

typedef struct state {
  matrices matrices;
  nbk_tensor out;
} state;

static void pack(void *given, const nbk_exec *exec, int set) {
  const state *self = given;
  make_weight(&self->matrices, exec, set);
}

static void dequantize(void *given, const nbk_exec *exec, int set) {
  const state *self = given;
  const nbk_view out = view_at(&self->out.view, 0, set);
  require(nbk_weight_dequantize(exec, &out, &self->matrices.weights[set], NULL));
}

static bool is_dequantized(void *given) {
  const state *self = given;
  bool correct = true;
  for (int i = 0; i < SAMPLES; ++i) {
    const int64_t row = sampled_row(&self->matrices, i, SAMPLES);
    const nbk_view rows = view_at(&self->out.view, 1, row);
    nbk_tensor got = copy_to(nbk_cpu(), &rows);
    nbk_tensor wanted = dequantize_row(&self->matrices, row, NBK_BF16);
    correct &= memcmp(got.view.data, wanted.view.data, (size_t)nbk_view_bytes(&rows)) == 0;
    nbk_tensor_destroy(&got);
    nbk_tensor_destroy(&wanted);
  }
  return correct;
}

static bool is_packed(void *given) {
  const state *self = given;
  for (int set = 0; set < self->matrices.count; ++set) dequantize(given, NULL, set);
  return is_dequantized(given);
}

static void release(void *given) {
  state *self = given;
  destroy_matrices(&self->matrices);
  nbk_tensor_destroy(&self->out);
  free(self);
}

bench_job prepare_weight_pack(const bench_case *given) {
  state *self = allocate(sizeof *self);
  const matmul_parameters *which = given->parameters;
  const nbk_device device = {given->device, 0};
  const int64_t bytes = matrix_bytes(which->scheme, which->rows, which->columns);
  const int sets = (int)nbk_div_ceil(COLD_BYTES, bytes);
  self->matrices = create_matrices(which->scheme, device, sets, which->rows, which->columns);
  require(nbk_tensor_create(&self->out, NBK_BF16, device, 3,
                            (int64_t[]){sets, which->rows, which->columns}, NULL));
  require(nbk_fill_constant(NULL, &self->out.view, NAN));
  return (bench_job){self, sets, 2 * bytes, pack, is_packed, release, NULL};
}

bench_job prepare_weight_dequantize(const bench_case *given) {
  const bench_job packing = prepare_weight_pack(given);
  state *self = packing.state;
  for (int set = 0; set < packing.sets; ++set) pack(self, NULL, set);
  const int64_t bytes = packing.bytes / 2 + nbk_view_bytes(&self->out.view) / packing.sets;
  return (bench_job){self, packing.sets, bytes, dequantize, is_dequantized, release, NULL};
}
