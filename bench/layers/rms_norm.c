// Times nbk_rms_norm on rows of 4,096 in bf16, with a residual and its sum.
#include <math.h>

#include "bench/sets.h"

enum { WIDTH = 4096 };
enum { X, RESIDUAL, WEIGHT, SUM, OUT, TENSORS };

static const float epsilon = 1e-5F;

// Of a row's norm: rounding to bf16 changes no element by more.
static const double tolerance = 0x1p-8;

static void run(void *given, const nbk_exec *exec, int set) {
  nbk_view views[TENSORS];
  for (int i = 0; i < TENSORS; ++i) views[i] = view_in_set(given, i, set);
  const nbk_rms_norm_options options = {sizeof options, 0, &views[RESIDUAL], .sum = &views[SUM]};
  require(nbk_rms_norm(exec, &views[OUT], &views[X], &views[WEIGHT], epsilon, &options));
}

static bool is_correct(void *given) {
  nbk_tensor host[OUT + 1];
  const float *values[OUT + 1];
  for (int i = 0; i <= OUT; ++i) {
    host[i] = last_row(given, i);
    values[i] = host[i].view.data;
  }
  bool correct = true;
  double squares = 0;
  for (int i = 0; i < WIDTH; ++i) {
    correct &= values[SUM][i] == round_to_bf16(values[X][i] + values[RESIDUAL][i]);
    squares += (double)values[SUM][i] * values[SUM][i];
  }
  double wanted[WIDTH];
  for (int i = 0; i < WIDTH; ++i)
    wanted[i] = values[SUM][i] / sqrt(squares / WIDTH + epsilon) * values[WEIGHT][i];
  correct &= relative_error(values[OUT], wanted, WIDTH) <= tolerance;
  for (int i = 0; i <= OUT; ++i) nbk_tensor_destroy(&host[i]);
  return correct;
}

static bench_job prepare(const bench_case *given) {
  const int64_t rows = *(const int64_t *)given->parameters;
  const int64_t bytes = (rows * 4 + 1) * WIDTH * 2;
  tensor_sets *self = create_sets(given, bytes / 2);
  for (int i = 0; i < TENSORS; ++i)
    add_to_sets(self, i, NBK_BF16, i == WEIGHT ? WIDTH : rows, i == WEIGHT ? 0 : WIDTH);
  return (bench_job){self, self->count, bytes, run, is_correct, release_sets, NULL};
}

static const bench_case cases[] = {
    {"rms_norm/bf16/t1", NBK_DEVICE_CUDA, prepare, &(const int64_t){1}},
    {"rms_norm/bf16/t2048", NBK_DEVICE_CUDA, prepare, &(const int64_t){2048}},
    {0},
};
BENCH_CASES(cases)
