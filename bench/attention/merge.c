// Times nbk_attention_merge on 32 heads of 128.
#include <math.h>
#include <stdlib.h>

#include "bench/bench.h"

enum { HEADS = 32, HEAD_SIZE = 128, MOST_SETS = 2048, SAMPLES = 17 };
enum { PARTS, PART_LSES, OUT, LSE, TENSORS };

// Of a row's norm: rounding to bf16 changes no element by more.
static const double out_tolerance = 0x1p-8;
static const double lse_tolerance = 1e-5;

typedef struct parameters {
  nbk_dtype parts;  // The output is bf16.
  int64_t count;
  int64_t tokens;
} parameters;

typedef struct state {
  parameters which;
  int sets;
  nbk_tensor tensors[TENSORS];
} state;

static void run(void *given, const nbk_exec *exec, int set) {
  const state *self = given;
  nbk_view views[TENSORS];
  for (int i = 0; i < TENSORS; ++i) views[i] = view_at(&self->tensors[i].view, 0, set);
  const nbk_attention_merge_options options = {sizeof options, 0, &views[LSE]};
  require(nbk_attention_merge(exec, &views[OUT], &views[PARTS], &views[PART_LSES], &options));
}

static bool is_row_correct(const state *self, int set, int64_t token, int64_t head) {
  nbk_tensor host[TENSORS];
  const float *values[TENSORS];
  for (int i = 0; i < TENSORS; ++i) {
    nbk_view view = view_at(&self->tensors[i].view, 0, set);
    view = view_at(&view, i < OUT, token);
    view = view_at(&view, i < OUT, head);
    host[i] = floats_on_host(&view);
    values[i] = host[i].view.data;
  }
  double total = 0;
  double wanted[HEAD_SIZE] = {0};
  for (int64_t part = 0; part < self->which.count; ++part)
    total += exp((double)values[PART_LSES][part]);
  for (int64_t i = 0; i < self->which.count * HEAD_SIZE; ++i)
    wanted[i % HEAD_SIZE] +=
        exp((double)values[PART_LSES][i / HEAD_SIZE]) / total * values[PARTS][i];
  const bool correct = relative_error(values[OUT], wanted, HEAD_SIZE) <= out_tolerance &&
                       fabs(*values[LSE] - log(total)) <= lse_tolerance;
  for (int i = 0; i < TENSORS; ++i) nbk_tensor_destroy(&host[i]);
  return correct;
}

static bool is_correct(void *given) {
  const state *self = given;
  const int last = SAMPLES - 1;
  bool correct = true;
  for (int i = 0; i <= last; ++i) {
    correct &= is_row_correct(self, i * (self->sets - 1) / last,
                              i * (self->which.tokens - 1) / last, i * (HEADS - 1) / last);
  }
  return correct;
}

static void release(void *given) {
  state *self = given;
  for (int i = 0; i < TENSORS; ++i) nbk_tensor_destroy(&self->tensors[i]);
  free(self);
}

static bench_job prepare(const bench_case *given) {
  state *self = allocate(sizeof *self);
  const parameters which = self->which = *(const parameters *)given->parameters;
  const int64_t rows = which.tokens * HEADS;
  const int64_t read = which.count * rows * (HEAD_SIZE * nbk_dtype_bits(which.parts) / 8 + 4);
  self->sets = (int)nbk_min(nbk_div_ceil(COLD_BYTES, read), MOST_SETS);
  const int64_t inputs[] = {self->sets, which.count, which.tokens, HEADS, HEAD_SIZE};
  const int64_t outputs[] = {self->sets, which.tokens, HEADS, HEAD_SIZE};
  const nbk_dtype formats[TENSORS] = {which.parts, NBK_F32, NBK_BF16, NBK_F32};
  const int32_t ranks[TENSORS] = {5, 4, 4, 3};
  for (int i = 0; i < TENSORS; ++i) {
    const nbk_fill_options seed = {.struct_size = sizeof seed, .seed = (uint64_t)i};
    require(nbk_tensor_create(&self->tensors[i], formats[i], (nbk_device){given->device, 0},
                              ranks[i], i < OUT ? inputs : outputs, NULL));
    require(nbk_fill_normal(NULL, &self->tensors[i].view, 0, 1, &seed));
  }
  const int64_t written = rows * (HEAD_SIZE * 2 + 4);
  return (bench_job){self, self->sets, read + written, run, is_correct, release, NULL};
}

#define CASE(name, ...)                                                 \
  {                                                                     \
    name, NBK_DEVICE_CUDA, prepare, &(const parameters) { __VA_ARGS__ } \
  }

static const bench_case cases[] = {
    CASE("merge/bf16/p2/t16", NBK_BF16, 2, 16),
    CASE("merge/bf16/p2/t16384", NBK_BF16, 2, 16384),
    CASE("merge/f32/p8/t2048", NBK_F32, 8, 2048),
    {0},
};
BENCH_CASES(cases)
