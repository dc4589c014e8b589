// Times nbk_rms_norm on rows of 4,096 in bf16: with a residual and its sum, as Gemma has it before
// the residual add, or on the 32 heads of Q in a fused QKV tensor.
#include <math.h>

#include "bench/layers/output.h"

enum { WIDTH = 4096, HEAD_SIZE = 128, QKV_WIDTH = WIDTH + 16 * HEAD_SIZE };
enum { X = FIRST_OWN, WEIGHT, RESIDUAL, SUM };
typedef enum norm_form { WITH_SUM, GEMMA, HEADS } norm_form;

typedef struct parameters {
  norm_form form;
  output_format format;
  int64_t tokens;
} parameters;

static const float epsilon = 1e-5F;

static void run(void *given, const nbk_exec *exec, int set) {
  const tensor_sets *self = given;
  const parameters *which = self->parameters;
  nbk_view x = view_in_set(self, X, set);
  nbk_view out = view_in_set(self, OUT, set);
  const nbk_view weight = view_in_set(self, WEIGHT, set);
  nbk_view residual;
  nbk_view sum;
  nbk_rms_norm_options options = {.struct_size = sizeof options};
  if (which->form == HEADS) {
    x = split_axis(nbk_view_range(x, 1, 0, WIDTH), 1, HEAD_SIZE);
    out = split_axis(out, 1, HEAD_SIZE);
  } else {
    residual = view_in_set(self, RESIDUAL, set);
    options.residual = &residual;
  }
  if (which->form == GEMMA) options.flags = NBK_NORM_WEIGHT_PLUS_ONE | NBK_NORM_BEFORE_RESIDUAL;
  if (which->form == WITH_SUM) {
    sum = view_in_set(self, SUM, set);
    options.sum = &sum;
  }
  if (which->format == BF16) {
    require(nbk_rms_norm(exec, &out, &x, &weight, epsilon, &options));
  } else {
    const nbk_quantized fp8 = fp8_output(self, which->format, set);
    require(nbk_rms_norm_quantized(exec, &fp8, &x, &weight, epsilon, &options));
  }
}

static bool is_correct(void *given) {
  const tensor_sets *self = given;
  const parameters *which = self->parameters;
  const norm_form form = which->form;
  nbk_tensor host[SUM + 1] = {0};
  const float *values[SUM + 1] = {0};
  for (int i = X; i <= (form == HEADS ? WEIGHT : form == GEMMA ? RESIDUAL : SUM); ++i) {
    host[i] = last_row(self, i);
    values[i] = host[i].view.data;
  }
  bool correct = true;
  for (int i = 0; form == WITH_SUM && i < WIDTH; ++i)
    correct &= values[SUM][i] == round_to_bf16(values[X][i] + values[RESIDUAL][i]);
  const float *input = values[form == WITH_SUM ? SUM : X];
  const int size = form == HEADS ? HEAD_SIZE : WIDTH;
  double wanted[WIDTH];
  for (int first = 0; first < WIDTH; first += size) {
    double squares = 0;
    for (int i = first; i < first + size; ++i) squares += (double)input[i] * input[i];
    for (int i = first; i < first + size; ++i) {
      const double weight = values[WEIGHT][i - first] + (form == GEMMA ? 1.0 : 0.0);
      wanted[i] = input[i] / sqrt(squares / size + epsilon) * weight +
                  (form == GEMMA ? values[RESIDUAL][i] : 0);
    }
  }
  for (int i = X; i <= SUM; ++i) nbk_tensor_destroy(&host[i]);
  return correct && last_output_is(self, which->format, wanted);
}

static bench_job prepare(const bench_case *given) {
  const parameters *which = given->parameters;
  const bool has_heads = which->form == HEADS;
  const int64_t size = has_heads ? HEAD_SIZE : WIDTH;
  const int64_t matrix = which->tokens * WIDTH * 2;
  const int64_t read = matrix * (has_heads ? 1 : 2) + size * 2;
  tensor_sets *self = create_sets(given, read);
  add_to_sets(self, X, NBK_BF16, which->tokens, has_heads ? QKV_WIDTH : WIDTH);
  add_to_sets(self, WEIGHT, NBK_BF16, size, 0);
  if (!has_heads) add_to_sets(self, RESIDUAL, NBK_BF16, which->tokens, WIDTH);
  if (which->form == WITH_SUM) add_to_sets(self, SUM, NBK_BF16, which->tokens, WIDTH);
  const int64_t bytes = read + (which->form == WITH_SUM ? matrix : 0) +
                        add_output(self, which->format, which->tokens, WIDTH);
  return (bench_job){self, self->count, bytes, run, is_correct, release_sets, NULL};
}

#define CASE(name, ...)                                                 \
  {                                                                     \
    name, NBK_DEVICE_CUDA, prepare, &(const parameters) { __VA_ARGS__ } \
  }

static const bench_case cases[] = {
    CASE("rms_norm/bf16/t1", WITH_SUM, BF16, 1),
    CASE("rms_norm/bf16/t2048", WITH_SUM, BF16, 2048),
    CASE("rms_norm/bf16/gemma/t1", GEMMA, BF16, 1),
    CASE("rms_norm/bf16/gemma/t2048", GEMMA, BF16, 2048),
    CASE("rms_norm/bf16/heads/t1", HEADS, BF16, 1),
    CASE("rms_norm/bf16/heads/t2048", HEADS, BF16, 2048),
    CASE("rms_norm/f8_e4m3/row/t1", WITH_SUM, FP8_BY_ROW, 1),
    CASE("rms_norm/f8_e4m3/row/t2048", WITH_SUM, FP8_BY_ROW, 2048),
    CASE("rms_norm/f8_e4m3/g128/t1", WITH_SUM, FP8_BY_GROUP, 1),
    CASE("rms_norm/f8_e4m3/g128/t2048", WITH_SUM, FP8_BY_GROUP, 2048),
    {0},
};
BENCH_CASES(cases)
