// Times nbk_matmul. Each set has its own weights and output. All share x, which in a model the
// kernel before has just left in the cache.
#include "bench/matmul/matmul.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The check takes as many rows as this many multiplications allow.
enum { CHECK_BUDGET = 40000000, FEWEST_SAMPLES = 3, MOST_SAMPLES = 33 };
enum { MOST_CACHED_TOKENS = 256 };

static const float epsilon = 1e-5F;
// Of the sum of |x||w|. With K = 16384, that is about the size of one product.
static const double sum_tolerance = 0x1p-14;
static const double out_tolerance = 0x1p-8;

enum { X, NORM, ADDEND, OUT, TENSORS };

typedef struct state {
  const matmul_parameters *given;
  int sets;
  int per_set;
  matrices matrices;
  nbk_tensor tensors[TENSORS];
  nbk_tensor fp8[2];  // x's codes and scales. X then has their values.
  nbk_tensor workspace;
} state;

typedef struct estimate {
  double value;
  double slack;
} estimate;

static nbk_matmul_options options_of(const state *self, int set) {
  nbk_matmul_options options = {.struct_size = sizeof options,
                                .flags = NBK_MATMUL_CONSTANT_WEIGHTS};
  if (self->given->fusion == RESIDUAL) options.residual = &self->tensors[ADDEND].view;
  if (self->given->fusion == NORM_AND_GATE) {
    options.up = &self->matrices.weights[self->sets + set];
    options.activation = NBK_ACTIVATION_SILU;
    options.norm = &self->tensors[NORM].view;
    options.epsilon = epsilon;
  }
  return options;
}

static nbk_quantized fp8_x(const state *self) {
  return (nbk_quantized){.struct_size = sizeof(nbk_quantized),
                         .group = {1, self->given->fp8_group},
                         .codes = self->fp8[0].view,
                         .scales = self->fp8[1].view};
}

// A token's entries lie side by side, as its heads do.
static nbk_view as_batch(const nbk_view *matrix, int64_t batch) {
  const int64_t columns = matrix->shape[1] / batch;
  nbk_view view = *matrix;
  view.rank = 3;
  memcpy(view.shape, (int64_t[]){batch, matrix->shape[0], columns}, 3 * sizeof *view.shape);
  memcpy(view.strides, (int64_t[]){columns, matrix->strides[0], 1}, 3 * sizeof *view.strides);
  return view;
}

static void run(void *given, const nbk_exec *exec, int set) {
  const state *self = given;
  nbk_exec with_workspace = exec ? *exec : nbk_exec_on(NULL);
  with_workspace.workspace = self->workspace.view.data;
  with_workspace.workspace_bytes = (uint64_t)self->workspace.view.shape[0];
  const nbk_matmul_options options = options_of(self, set);
  const nbk_weight *weight = &self->matrices.weights[set];
  nbk_view out = view_at(&self->tensors[OUT].view, 0, set);
  nbk_view x = self->tensors[X].view;
  if (self->given->batch) {
    out = as_batch(&out, self->given->batch);
    x = as_batch(&x, self->given->batch);
  }
  const nbk_quantized quantized = fp8_x(self);
  require(self->given->fp8_group
              ? nbk_matmul_quantized(&with_workspace, &out, &quantized, weight, &options)
              : nbk_matmul(&with_workspace, &out, &x, weight, &options));
}

static void normalise(const nbk_view *x, const float *norm) {
  const int64_t columns = x->shape[1];
  for (int64_t token = 0; token < x->shape[0]; ++token) {
    float *row = (float *)x->data + token * columns;
    double squares = 0;
    for (int64_t k = 0; k < columns; ++k) squares += (double)row[k] * row[k];
    const double size = sqrt(squares / (double)columns + epsilon);
    for (int64_t k = 0; k < columns; ++k) row[k] = round_to_bf16((float)(row[k] * norm[k] / size));
  }
}

static estimate dot(const float *x, const float *w, int64_t count) {
  double sum = 0;
  double magnitude = 0;
  for (int64_t k = 0; k < count; ++k) {
    const double product = (double)x[k] * w[k];
    sum += product;
    magnitude += fabs(product);
  }
  return (estimate){sum, sum_tolerance * magnitude};
}

static estimate gated(estimate gate, estimate up) {
  const double silu = gate.value / (1 + exp(-gate.value));
  const double silu_slack = 1.1 * gate.slack;  // Its steepest slope.
  return (estimate){silu * up.value,
                    silu_slack * (fabs(up.value) + up.slack) + fabs(silu) * up.slack};
}

// Checks what one row of the weights gave, for every set and token.
static bool is_row_correct(const state *self, const nbk_tensor *host, int64_t row) {
  const matmul_parameters *given = self->given;
  const int64_t columns = given->columns;
  nbk_tensor values = dequantize_row(&self->matrices, row, NBK_F32);
  const float *addend = host[ADDEND].view.data;
  const float *out = host[OUT].view.data;
  bool correct = true;
  for (int64_t i = 0; correct && i < self->sets * given->tokens; ++i) {
    const int64_t token = i % given->tokens;
    const int64_t entry = given->batch ? row / (given->rows / given->batch) : 0;
    const float *x =
        (const float *)host[X].view.data + token * host[X].view.shape[1] + entry * columns;
    const float *w = (const float *)values.view.data + i / given->tokens * columns;
    estimate wanted = dot(x, w, columns);
    if (self->per_set == 2) wanted = gated(wanted, dot(x, w + self->sets * columns, columns));
    if (addend) wanted.value += addend[token * given->rows + row];
    const double got = out[i * given->rows + row];
    correct = fabs(got - wanted.value) <= wanted.slack + out_tolerance * fabs(wanted.value);
    if (correct) continue;
    fprintf(stderr, "bench: out[%d, %d] of set %d is %g, and should be %g\n", (int)token, (int)row,
            (int)(i / given->tokens), got, wanted.value);
  }
  nbk_tensor_destroy(&values);
  return correct;
}

static bool is_correct(void *given) {
  const state *self = given;
  nbk_tensor host[TENSORS] = {0};
  for (int i = 0; i < TENSORS; ++i) {
    if (self->tensors[i].view.dtype) host[i] = floats_on_host(&self->tensors[i].view);
  }
  if (host[NORM].view.data) normalise(&host[X].view, host[NORM].view.data);
  // Dequantizing costs about as much as four tokens.
  const int64_t cost = self->matrices.count * self->given->columns * (self->given->tokens + 4);
  const int samples = (int)nbk_max(nbk_min(CHECK_BUDGET / cost, MOST_SAMPLES), FEWEST_SAMPLES);
  bool correct = is_finite(&host[OUT].view);
  for (int i = 0; correct && i < samples; ++i)
    correct = is_row_correct(self, host, sampled_row(&self->matrices, i, samples));
  for (int i = 0; i < TENSORS; ++i) nbk_tensor_destroy(&host[i]);
  return correct;
}

static void release(void *given) {
  state *self = given;
  destroy_matrices(&self->matrices);
  for (int i = 0; i < TENSORS; ++i) nbk_tensor_destroy(&self->tensors[i]);
  for (int i = 0; i < 2; ++i) nbk_tensor_destroy(&self->fp8[i]);
  nbk_tensor_destroy(&self->workspace);
  free(self);
}

static void create_tensor(state *self, int which, int32_t rank, const int64_t *shape) {
  const nbk_dtype dtype = self->given->scheme->codes == NBK_F16 ? NBK_F16 : NBK_BF16;
  require(
      nbk_tensor_create(&self->tensors[which], dtype, self->matrices.device, rank, shape, NULL));
  const nbk_view *view = &self->tensors[which].view;
  const nbk_fill_options seed = {.struct_size = sizeof seed, .seed = 100 + (uint64_t)which};
  require(which == OUT ? nbk_fill_constant(NULL, view, NAN)
                       : nbk_fill_normal(NULL, view, 0, 1, &seed));
}

static void quantize_x(state *self) {
  nbk_tensor *x = &self->tensors[X];
  const nbk_view plain = x->view;
  const int64_t groups[] = {plain.shape[0], nbk_div_ceil(plain.shape[1], self->given->fp8_group)};
  require(nbk_tensor_create(&self->fp8[0], NBK_F8_E4M3, plain.device, 2, plain.shape, NULL));
  require(nbk_tensor_create(&self->fp8[1], NBK_F32, plain.device, 2, groups, NULL));
  const nbk_quantized quantized = fp8_x(self);
  require(nbk_quantize(NULL, &quantized, &plain, NULL));
  require(nbk_synchronize(plain.device, NULL));
  nbk_tensor_destroy(x);
  require(nbk_tensor_create(x, NBK_F32, plain.device, 2, plain.shape, NULL));
  require(nbk_dequantize(NULL, &x->view, &quantized, NULL));
}

bench_job prepare_matmul(const bench_case *given) {
  state *self = allocate(sizeof *self);
  const matmul_parameters *which = self->given = given->parameters;
  const nbk_device device = {given->device, 0};
  self->per_set = which->fusion == NORM_AND_GATE ? 2 : 1;
  int64_t bytes = self->per_set * matrix_bytes(which->scheme, which->rows, which->columns);
  // With few tokens, `out` stays in the cache for the next kernel.
  if (device.kind == NBK_DEVICE_CUDA && which->tokens > MOST_CACHED_TOKENS)
    bytes += which->tokens * which->rows * 2;
  // With many tokens the CPU is bound by arithmetic, and a whole cycle would take many seconds.
  const int64_t cycle = COLD_BYTES / (device.kind == NBK_DEVICE_CPU ? which->tokens : 1);
  self->sets = (int)nbk_div_ceil(cycle, bytes);
  self->matrices = create_matrices(which->scheme, device, self->sets * self->per_set, which->rows,
                                   which->columns);
  for (int i = 0; i < self->matrices.count; ++i) make_weight(&self->matrices, NULL, i);

  create_tensor(self, X, 2, (int64_t[]){which->tokens, which->columns * nbk_max(which->batch, 1)});
  if (which->fp8_group) quantize_x(self);
  create_tensor(self, OUT, 3, (int64_t[]){self->sets, which->tokens, which->rows});
  if (which->fusion == NORM_AND_GATE) create_tensor(self, NORM, 1, &which->columns);
  if (which->fusion == RESIDUAL)
    create_tensor(self, ADDEND, 2, (int64_t[]){which->tokens, which->rows});
  const nbk_matmul_options options = options_of(self, 0);
  uint64_t workspace;
  require(nbk_matmul_workspace(&workspace, which->tokens, self->matrices.weights, &options));
  require(nbk_tensor_create(&self->workspace, NBK_U8, device, 1, (int64_t[]){(int64_t)workspace},
                            NULL));
  return (bench_job){self, self->sets, bytes, run, is_correct, release, NULL};
}
