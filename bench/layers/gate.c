// Times nbk_gate with SiLU on rows of 14,336 in bf16.
#include <math.h>

#include "bench/sets.h"

enum { WIDTH = 14336 };
enum { GATE, UP, OUT, TENSORS };

// Of a row's norm: rounding to bf16 changes no element by more.
static const double tolerance = 0x1p-8;

static void run(void *given, const nbk_exec *exec, int set) {
  nbk_view views[TENSORS];
  for (int i = 0; i < TENSORS; ++i) views[i] = view_in_set(given, i, set);
  require(nbk_gate(exec, &views[OUT], &views[GATE], &views[UP], NBK_ACTIVATION_SILU, NULL));
}

static bool is_correct(void *given) {
  nbk_tensor host[OUT + 1];
  const float *values[OUT + 1];
  for (int i = 0; i <= OUT; ++i) {
    host[i] = last_row(given, i);
    values[i] = host[i].view.data;
  }
  double wanted[WIDTH];
  for (int i = 0; i < WIDTH; ++i)
    wanted[i] = values[GATE][i] / (1 + exp(-(double)values[GATE][i])) * values[UP][i];
  const bool correct = relative_error(values[OUT], wanted, WIDTH) <= tolerance;
  for (int i = 0; i <= OUT; ++i) nbk_tensor_destroy(&host[i]);
  return correct;
}

static bench_job prepare(const bench_case *given) {
  const int64_t rows = *(const int64_t *)given->parameters;
  const int64_t bytes = rows * WIDTH * 6;
  tensor_sets *self = create_sets(given, rows * WIDTH * 4);
  for (int i = 0; i < TENSORS; ++i) add_to_sets(self, i, NBK_BF16, rows, WIDTH);
  return (bench_job){self, self->count, bytes, run, is_correct, release_sets, NULL};
}

static const bench_case cases[] = {
    {"gate/bf16/t1", NBK_DEVICE_CUDA, prepare, &(const int64_t){1}},
    {"gate/bf16/t2048", NBK_DEVICE_CUDA, prepare, &(const int64_t){2048}},
    {0},
};
BENCH_CASES(cases)
