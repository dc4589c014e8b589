// Times nbk_gate with SiLU on rows of 14,336 in bf16.
#include <math.h>

#include "bench/layers/output.h"

enum { WIDTH = 14336 };
enum { GATE = FIRST_OWN, UP };

typedef struct parameters {
  output_format format;
  int64_t rows;
} parameters;

static void run(void *given, const nbk_exec *exec, int set) {
  const tensor_sets *self = given;
  const parameters *which = self->parameters;
  const nbk_view gate = view_in_set(self, GATE, set);
  const nbk_view up = view_in_set(self, UP, set);
  if (which->format == BF16) {
    const nbk_view out = view_in_set(self, OUT, set);
    require(nbk_gate(exec, &out, &gate, &up, NBK_ACTIVATION_SILU, NULL));
  } else {
    const nbk_quantized out = fp8_output(self, which->format, set);
    require(nbk_gate_quantized(exec, &out, &gate, &up, NBK_ACTIVATION_SILU, NULL));
  }
}

static bool is_correct(void *given) {
  const tensor_sets *self = given;
  nbk_tensor host[] = {last_row(self, GATE), last_row(self, UP)};
  const float *gate = host[0].view.data;
  const float *up = host[1].view.data;
  double wanted[WIDTH];
  for (int i = 0; i < WIDTH; ++i) wanted[i] = gate[i] / (1 + exp(-(double)gate[i])) * up[i];
  for (int i = 0; i < 2; ++i) nbk_tensor_destroy(&host[i]);
  return last_output_is(self, ((const parameters *)self->parameters)->format, wanted);
}

static bench_job prepare(const bench_case *given) {
  const parameters *which = given->parameters;
  const int64_t read = which->rows * WIDTH * 4;
  tensor_sets *self = create_sets(given, read);
  for (int i = GATE; i <= UP; ++i) add_to_sets(self, i, NBK_BF16, which->rows, WIDTH);
  const int64_t bytes = read + add_output(self, which->format, which->rows, WIDTH);
  return (bench_job){self, self->count, bytes, run, is_correct, release_sets, NULL};
}

static const bench_case cases[] = {
    {"gate/bf16/t1", NBK_DEVICE_CUDA, prepare, &(const parameters){BF16, 1}},
    {"gate/bf16/t2048", NBK_DEVICE_CUDA, prepare, &(const parameters){BF16, 2048}},
    {"gate/f8_e4m3/row/t1", NBK_DEVICE_CUDA, prepare, &(const parameters){FP8_BY_ROW, 1}},
    {"gate/f8_e4m3/row/t2048", NBK_DEVICE_CUDA, prepare, &(const parameters){FP8_BY_ROW, 2048}},
    {"gate/f8_e4m3/g128/t1", NBK_DEVICE_CUDA, prepare, &(const parameters){FP8_BY_GROUP, 1}},
    {"gate/f8_e4m3/g128/t2048", NBK_DEVICE_CUDA, prepare, &(const parameters){FP8_BY_GROUP, 2048}},
    {0},
};
BENCH_CASES(cases)
