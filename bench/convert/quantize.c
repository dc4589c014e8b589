// The cases of nbk_quantize and nbk_dequantize, on a bf16 matrix.
#include <stdlib.h>
#include <string.h>

#include "bench/bench.h"

enum { ROWS = 16384, COLUMNS = 4096, MOST_SETS = 16 };

typedef struct scheme {
  bool dequantizes;
  nbk_dtype codes;
  nbk_dtype scales;
  int64_t group[2];
  nbk_dtype zero_points;
  nbk_dtype tensor_scale;
} scheme;

enum { PLAIN, CODES, SCALES, ZERO_POINTS, TENSOR_SCALE, PARTS };

typedef struct tensors {
  nbk_tensor parts[PARTS];
  nbk_quantized quantized;
} tensors;

typedef struct state {
  const scheme *scheme;
  int sets;
  tensors expected;  // Every set holds the same data, so one CPU run checks them all.
  tensors on_gpu[MOST_SETS];
  nbk_tensor workspace;
} state;

static tensors create(const scheme *which, nbk_device device) {
  const int64_t shape[] = {ROWS, COLUMNS};
  int64_t groups[2];
  for (int i = 0; i < 2; ++i) groups[i] = which->group[i] ? shape[i] / which->group[i] : 1;
  const nbk_dtype dtypes[PARTS] = {NBK_BF16, which->codes, which->scales, which->zero_points,
                                   which->tensor_scale};
  tensors self = {0};
  for (int i = 0; i < PARTS; ++i) {
    if (!dtypes[i]) continue;
    require(nbk_tensor_create(&self.parts[i], dtypes[i], device, i == TENSOR_SCALE ? 0 : 2,
                              i < SCALES ? shape : groups, NULL));
  }
  self.quantized = (nbk_quantized){.struct_size = sizeof self.quantized,
                                   .group = {which->group[0], which->group[1]},
                                   .codes = self.parts[CODES].view,
                                   .scales = self.parts[SCALES].view,
                                   .zero_points = self.parts[ZERO_POINTS].view,
                                   .tensor_scale = self.parts[TENSOR_SCALE].view};
  return self;
}

static bool is_output(const scheme *which, int part) {
  return (part == PLAIN) == which->dequantizes;
}

static void call(const scheme *which, const nbk_exec *exec, const tensors *set) {
  const nbk_view *plain = &set->parts[PLAIN].view;
  require(which->dequantizes ? nbk_dequantize(exec, plain, &set->quantized, NULL)
                             : nbk_quantize(exec, &set->quantized, plain, NULL));
}

static void run(void *given, const nbk_exec *exec, int set) {
  const state *self = given;
  nbk_exec with_workspace = *exec;
  with_workspace.workspace = self->workspace.view.data;
  with_workspace.workspace_bytes = (uint64_t)self->workspace.view.shape[0];
  call(self->scheme, &with_workspace, &self->on_gpu[set]);
}

static bool is_correct(void *given) {
  const state *self = given;
  bool correct = true;
  for (int i = 0; i < PARTS; ++i) {
    const nbk_view *expected = &self->expected.parts[i].view;
    if (!expected->dtype || !is_output(self->scheme, i)) continue;
    nbk_tensor got;
    require(
        nbk_tensor_create(&got, expected->dtype, nbk_cpu(), expected->rank, expected->shape, NULL));
    for (int set = 0; set < self->sets; ++set) {
      require(nbk_copy(NULL, &got.view, &self->on_gpu[set].parts[i].view));
      require(nbk_synchronize(nbk_cuda(0), NULL));
      correct &= memcmp(got.view.data, expected->data, (size_t)nbk_view_bytes(expected)) == 0;
    }
    nbk_tensor_destroy(&got);
  }
  return correct;
}

static void release(void *given) {
  state *self = given;
  for (int i = 0; i < PARTS; ++i) {
    nbk_tensor_destroy(&self->expected.parts[i]);
    for (int set = 0; set < self->sets; ++set) nbk_tensor_destroy(&self->on_gpu[set].parts[i]);
  }
  nbk_tensor_destroy(&self->workspace);
  free(self);
}

static bench_job prepare(const bench_case *given) {
  state *self = allocate(sizeof *self);
  const scheme *which = self->scheme = given->parameters;
  self->expected = create(which, nbk_cpu());
  const nbk_tensor *parts = self->expected.parts;
  nbk_tensor values = random_tensor(NBK_BF16, (int64_t)ROWS * COLUMNS);
  require(nbk_copy_first(NULL, &parts[PLAIN].view, &values.view, values.view.shape[0]));
  nbk_tensor_destroy(&values);
  require(nbk_quantize(NULL, &self->expected.quantized, &parts[PLAIN].view, NULL));
  if (which->dequantizes) call(which, NULL, &self->expected);

  int64_t bytes[2] = {0, 0};
  for (int i = 0; i < PARTS; ++i) bytes[is_output(which, i)] += nbk_view_bytes(&parts[i].view);
  self->sets = (int)nbk_min(nbk_div_ceil(COLD_BYTES, bytes[0]), MOST_SETS);
  for (int set = 0; set < self->sets; ++set) {
    self->on_gpu[set] = create(which, nbk_cuda(0));
    for (int i = 0; i < PARTS; ++i) {
      if (parts[i].view.dtype && !is_output(which, i))
        require(nbk_copy(NULL, &self->on_gpu[set].parts[i].view, &parts[i].view));
    }
  }
  uint64_t workspace;
  require(nbk_quantize_workspace(&workspace, &self->expected.quantized, NULL));
  require(nbk_tensor_create(&self->workspace, NBK_U8, nbk_cuda(0), 1,
                            (int64_t[]){(int64_t)workspace}, NULL));
  return (bench_job){self, self->sets, bytes[0] + bytes[1], run, is_correct, release, NULL};
}

// clang-format off
#define CASE(name, ...) {name, NBK_DEVICE_CUDA, prepare, &(const scheme){__VA_ARGS__}}
static const bench_case cases[] = {
    CASE("quantize/f8_e4m3/row", false, NBK_F8_E4M3, NBK_F32, {1, 0}, 0, 0),
    CASE("quantize/f8_e4m3/g128", false, NBK_F8_E4M3, NBK_F32, {1, 128}, 0, 0),
    CASE("quantize/mxfp4", false, NBK_F4_E2M1, NBK_F8_E8M0, {1, 32}, 0, 0),
    CASE("dequantize/int4/g128", true, NBK_I4, NBK_BF16, {1, 128}, 0, 0),

    CASE("other/quantize/f8_e4m3/tensor", false, NBK_F8_E4M3, NBK_F32, {0, 0}, 0, 0),
    CASE("other/quantize/f8_e4m3/128x128", false, NBK_F8_E4M3, NBK_F32, {128, 128}, 0, 0),
    CASE("other/quantize/uint4/g128", false, NBK_U4, NBK_F16, {1, 128}, NBK_U8, 0),
    CASE("other/quantize/nvfp4", false, NBK_F4_E2M1, NBK_F8_E4M3, {1, 16}, 0, NBK_F32),
    CASE("other/quantize/int8/g4", false, NBK_I8, NBK_F16, {1, 4}, 0, 0),
    CASE("other/dequantize/nvfp4", true, NBK_F4_E2M1, NBK_F8_E4M3, {1, 16}, 0, NBK_F32),
    {0},
};
// clang-format on
BENCH_CASES(cases)
