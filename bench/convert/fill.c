// The cases of the fills. bench/peer_ops has the same ones.
#include <stdlib.h>
#include <string.h>

#include "bench/bench.h"

enum { ROW = 4096, CHECKED_ROWS = 64 };

typedef enum distribution { CONSTANT, BITS, UNIFORM, INTEGERS, NORMAL } distribution;
typedef enum placement { WHOLE, ODD_OFFSET, COLUMN_SHARD, TRANSPOSED } placement;

typedef struct fill_parameters {
  distribution kind;
  nbk_dtype dtype;
  int log_count;
  double first;
  double second;
  placement place;
} fill_parameters;

typedef struct fill_state {
  const fill_parameters *parameters;
  int sets;
  int64_t shape[2];
  nbk_tensor out;
} fill_state;

// Fills the rows of a set from `first_row` on.
static nbk_status fill_rows(const fill_parameters *how, const nbk_exec *exec, const nbk_view *out,
                            int set, int64_t first_row) {
  // The shard is the last of eight.
  const int64_t index_strides[] = {how->place == COLUMN_SHARD ? 8 * ROW : ROW, 1};
  const nbk_fill_options options = {.struct_size = sizeof options,
                                    .seed = 1 + (uint64_t)set,
                                    .offset = how->place == ODD_OFFSET,
                                    .first_index = (first_row + 1) * index_strides[0] - ROW,
                                    .index_strides = index_strides};
  switch (how->kind) {
    case CONSTANT: return nbk_fill_constant(exec, out, how->first);
    case BITS: return nbk_fill_bits(exec, out, &options);
    case UNIFORM: return nbk_fill_uniform(exec, out, how->first, how->second, &options);
    case INTEGERS:
      return nbk_fill_integers(exec, out, (int64_t)how->first, (int64_t)how->second, &options);
    default: return nbk_fill_normal(exec, out, how->first, how->second, &options);
  }
}

static nbk_view output_of(const fill_state *self, int set) {
  const int64_t count = self->shape[0] * ROW;
  const int64_t transposed[] = {1, self->shape[0]};
  nbk_view view;
  require(nbk_view_slice(&view, &self->out.view, 0, set * count, count, 1));
  require(nbk_view_reshape(&view, &view, 2, self->shape));
  if (self->parameters->place == TRANSPOSED) memcpy(view.strides, transposed, sizeof transposed);
  return view;
}

static void run(void *state, const nbk_exec *exec, int set) {
  const fill_state *self = state;
  const nbk_view out = output_of(self, set);
  require(fill_rows(self->parameters, exec, &out, set, 0));
}

// Rows from the first to the last, each against the CPU's fill of that row alone.
static bool is_correct(void *state) {
  const fill_state *self = state;
  const nbk_view *all = &self->out.view;
  const int64_t shape[] = {1, ROW};
  nbk_tensor packed;
  nbk_tensor got;
  nbk_tensor expected;
  require(nbk_tensor_create(&packed, all->dtype, all->device, 2, shape, NULL));
  require(nbk_tensor_create(&got, all->dtype, nbk_cpu(), 2, shape, NULL));
  require(nbk_tensor_create(&expected, all->dtype, nbk_cpu(), 2, shape, NULL));
  bool correct = true;
  for (int i = 0; i < self->sets * CHECKED_ROWS; ++i) {
    const int set = i / CHECKED_ROWS;
    const int64_t row = i % CHECKED_ROWS * (self->shape[0] - 1) / (CHECKED_ROWS - 1);
    nbk_view out = output_of(self, set);
    require(nbk_view_slice(&out, &out, 0, row, 1, 1));
    require(nbk_cast(NULL, &packed.view, &out, NULL));
    require(nbk_copy(NULL, &got.view, &packed.view));
    require(fill_rows(self->parameters, NULL, &expected.view, set, row));
    require(nbk_synchronize(all->device, NULL));
    correct &= memcmp(got.view.data, expected.view.data, (size_t)nbk_view_bytes(&out)) == 0;
  }
  nbk_tensor_destroy(&packed);
  nbk_tensor_destroy(&got);
  nbk_tensor_destroy(&expected);
  return correct;
}

static void release(void *state) {
  fill_state *self = state;
  nbk_tensor_destroy(&self->out);
  free(self);
}

static bench_job prepare(const bench_case *given) {
  const fill_parameters *parameters = given->parameters;
  const int64_t count = INT64_C(1) << parameters->log_count;
  const int64_t bytes = count * nbk_dtype_bits(parameters->dtype) / 8;
  fill_state *self = allocate(sizeof *self);
  self->parameters = parameters;
  // The CPU is far slower than its memory, so its caches need not be cold.
  self->sets = given->device == NBK_DEVICE_CUDA ? (int)nbk_div_ceil(COLD_BYTES, bytes) : 1;
  self->shape[0] = count / ROW;
  self->shape[1] = ROW;
  const int64_t total = self->sets * count;
  const nbk_device device = {given->device, 0};
  require(nbk_tensor_create(&self->out, parameters->dtype, device, 1, &total, NULL));
  return (bench_job){self, self->sets, bytes, run, is_correct, release, NULL};
}

#define CASE(name, device, ...)                                                  \
  {                                                                              \
    name, NBK_DEVICE_##device, prepare, &(const fill_parameters) { __VA_ARGS__ } \
  }

// clang-format off
static const bench_case cases[] = {
    CASE("fill/uniform/f32", CUDA, UNIFORM, NBK_F32, 28, 0, 1, WHOLE),
    CASE("fill/uniform/f16", CUDA, UNIFORM, NBK_F16, 28, 0, 1, WHOLE),
    CASE("fill/normal/bf16", CUDA, NORMAL, NBK_BF16, 28, 0, 1, WHOLE),
    CASE("fill/uniform/i8", CUDA, UNIFORM, NBK_I8, 28, -128, 128, WHOLE),

    // Off the main paths, to show any cliff.
    CASE("other/fill/constant/bf16", CUDA, CONSTANT, NBK_BF16, 28, 1, 0, WHOLE),
    CASE("other/fill/bits/u4", CUDA, BITS, NBK_U4, 28, 0, 0, WHOLE),
    CASE("other/fill/integers/i8/255-values", CUDA, INTEGERS, NBK_I8, 28, -127, 127, WHOLE),
    CASE("other/fill/normal/f32", CUDA, NORMAL, NBK_F32, 28, 0, 1, WHOLE),
    CASE("other/fill/normal/bf16/small", CUDA, NORMAL, NBK_BF16, 22, 0, 1, WHOLE),
    CASE("other/fill/normal/bf16/shard", CUDA, NORMAL, NBK_BF16, 28, 0, 1, COLUMN_SHARD),
    CASE("other/fill/uniform/f16/odd-offset", CUDA, UNIFORM, NBK_F16, 28, 0, 1, ODD_OFFSET),
    CASE("other/fill/uniform/f16/transposed", CUDA, UNIFORM, NBK_F16, 26, 0, 1, TRANSPOSED),
    CASE("other/fill/normal/f64", CUDA, NORMAL, NBK_F64, 26, 0, 1, WHOLE),

    CASE("cpu/fill/uniform/f32", CPU, UNIFORM, NBK_F32, 22, 0, 1, WHOLE),
    CASE("cpu/fill/normal/bf16", CPU, NORMAL, NBK_BF16, 22, 0, 1, WHOLE),
    {0},
};
// clang-format on
BENCH_CASES(cases)
