// The cases of nbk_cast. bench/peer_ops has the same ones.
#include <stdlib.h>
#include <string.h>

#include "bench/bench.h"

typedef struct cast_parameters {
  nbk_dtype from;
  nbk_dtype to;
  int32_t rank;
  int64_t shape[4];  // Of the input, as it is stored.
  int32_t axes[4];   // The output is contiguous in this order of them.
  int64_t offset;    // Of the input, in elements.
} cast_parameters;

typedef struct cast_state {
  const cast_parameters *parameters;
  int sets;
  int64_t count;
  int64_t pitch;  // From one set to the next, in elements.
  nbk_tensor host_in;
  nbk_tensor in;
  nbk_tensor out;
} cast_state;

static nbk_view input_of(const cast_state *self, const nbk_tensor *all, int set) {
  const cast_parameters *parameters = self->parameters;
  nbk_view view;
  require(
      nbk_view_slice(&view, &all->view, 0, set * self->pitch + parameters->offset, self->count, 1));
  require(nbk_view_reshape(&view, &view, parameters->rank, parameters->shape));
  require(nbk_view_permute(&view, &view, parameters->axes));
  return view;
}

static nbk_view output_of(const cast_state *self, const nbk_tensor *all, int set) {
  const nbk_view input = input_of(self, &self->in, set);
  nbk_view view;
  require(nbk_view_slice(&view, &all->view, 0, set * self->pitch, self->count, 1));
  require(nbk_view_reshape(&view, &view, input.rank, input.shape));
  return view;
}

static void run(void *state, const nbk_exec *exec, int set) {
  const cast_state *self = state;
  const nbk_view in = input_of(self, &self->in, set);
  const nbk_view out = output_of(self, &self->out, set);
  require(nbk_cast(exec, &out, &in, NULL));
}

// The portable codec on a sample, which is all that can check the CPU back end.
static bool matches_codec(const cast_state *self, const nbk_view *out, const nbk_view *in) {
  const nbk_format to = nbk_format_of(out->dtype);
  const nbk_format from = nbk_format_of(in->dtype);
  for (int64_t i = 0; i < self->count; i += 1009) {
    uint64_t code = 0;
    uint64_t got = 0;
    memcpy(&code, (const uint8_t *)in->data + (in->offset + i) * from.bits / 8,
           (size_t)from.bits / 8);
    memcpy(&got, (const uint8_t *)out->data + (out->offset + i) * to.bits / 8, (size_t)to.bits / 8);
    if (got != nbk_convert(to, from, code, NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN))
      return false;
  }
  return true;
}

static bool matches_cpu(const cast_state *self, const nbk_view *out, const nbk_view *host_in) {
  nbk_tensor got;
  nbk_tensor expected;
  require(nbk_tensor_create(&got, out->dtype, nbk_cpu(), out->rank, out->shape, NULL));
  require(nbk_tensor_create(&expected, out->dtype, nbk_cpu(), out->rank, out->shape, NULL));
  require(nbk_copy(NULL, &got.view, out));
  require(nbk_cast(NULL, &expected.view, host_in, NULL));
  require(nbk_synchronize(self->out.view.device, NULL));
  const bool same = memcmp(got.view.data, expected.view.data, (size_t)nbk_view_bytes(out)) == 0;
  nbk_tensor_destroy(&got);
  nbk_tensor_destroy(&expected);
  return same;
}

static bool is_correct(void *state) {
  const cast_state *self = state;
  bool correct = true;
  for (int set = 0; set < self->sets && correct; ++set) {
    const nbk_view in = input_of(self, &self->host_in, set);
    const nbk_view out = output_of(self, &self->out, set);
    correct = out.device.kind == NBK_DEVICE_CUDA ? matches_cpu(self, &out, &in)
                                                 : matches_codec(self, &out, &in);
  }
  return correct;
}

static void release(void *state) {
  cast_state *self = state;
  nbk_tensor_destroy(&self->host_in);
  nbk_tensor_destroy(&self->in);
  nbk_tensor_destroy(&self->out);
  free(self);
}

static bench_job prepare(const bench_case *given) {
  const cast_parameters *parameters = given->parameters;
  const nbk_device device = {given->device, 0};
  const int32_t in_bits = nbk_dtype_bits(parameters->from);
  cast_state *self = allocate(sizeof *self);
  self->parameters = parameters;
  self->count = 1;
  for (int32_t axis = 0; axis < parameters->rank; ++axis) self->count *= parameters->shape[axis];
  self->sets = (int)nbk_div_ceil(COLD_BYTES, self->count * in_bits / 8);
  self->pitch = nbk_round_up(self->count + parameters->offset, 2048);
  const int64_t total = self->sets * self->pitch;
  self->host_in = random_tensor(parameters->from, total);
  require(nbk_tensor_create(&self->in, parameters->from, device, 1, &total, NULL));
  require(nbk_tensor_create(&self->out, parameters->to, device, 1, &total, NULL));
  require(nbk_copy(NULL, &self->in.view, &self->host_in.view));
  const int64_t bytes = self->count * (in_bits + nbk_dtype_bits(parameters->to)) / 8;
  return (bench_job){self, self->sets, bytes, run, is_correct, release, NULL};
}

#define CASE(name, device, ...)                                                  \
  {                                                                              \
    name, NBK_DEVICE_##device, prepare, &(const cast_parameters) { __VA_ARGS__ } \
  }
#define FLAT(name, device, from, to, log_count) \
  CASE(name, device, from, to, 1, {1 << (log_count)}, {0}, 0)

// clang-format off
static const bench_case cases[] = {
    FLAT("cast/f16-f32", CUDA, NBK_F16, NBK_F32, 28),
    FLAT("cast/bf16-f32", CUDA, NBK_BF16, NBK_F32, 28),
    FLAT("cast/f32-bf16", CUDA, NBK_F32, NBK_BF16, 28),
    FLAT("cast/bf16-f16", CUDA, NBK_BF16, NBK_F16, 28),
    FLAT("cast/bf16-f8_e4m3", CUDA, NBK_BF16, NBK_F8_E4M3, 28),
    FLAT("cast/f8_e4m3-bf16", CUDA, NBK_F8_E4M3, NBK_BF16, 28),
    FLAT("cast/bf16-f32/small", CUDA, NBK_BF16, NBK_F32, 22),
    CASE("cast/bf16-f32/transposed", CUDA, NBK_BF16, NBK_F32, 2, {8192, 8192}, {1, 0}, 0),
    CASE("cast/bf16-f32/permuted", CUDA, NBK_BF16, NBK_F32, 4, {8, 4096, 32, 128}, {0, 2, 1, 3}, 0),
    CASE("cast/bf16-f32/offset", CUDA, NBK_BF16, NBK_F32, 1, {1 << 26}, {0}, 1),

    // Off the main paths, to show any cliff.
    FLAT("other/cast/bf16-i8", CUDA, NBK_BF16, NBK_I8, 27),
    FLAT("other/cast/i4-bf16", CUDA, NBK_I4, NBK_BF16, 28),
    FLAT("other/cast/bf16-f4_e2m1", CUDA, NBK_BF16, NBK_F4_E2M1, 27),
    FLAT("other/cast/f64-f32", CUDA, NBK_F64, NBK_F32, 26),
    CASE("other/cast/bf16-f8_e4m3/offset", CUDA, NBK_BF16, NBK_F8_E4M3, 1, {1 << 27}, {0}, 1),
    CASE("other/cast/bf16-i8/offset", CUDA, NBK_BF16, NBK_I8, 1, {1 << 27}, {0}, 1),
    CASE("other/cast/i4-bf16/offset", CUDA, NBK_I4, NBK_BF16, 1, {1 << 28}, {0}, 1),
    CASE("other/cast/bf16-bf16/transposed", CUDA, NBK_BF16, NBK_BF16, 2, {8192, 8192}, {1, 0}, 0),
    CASE("other/cast/bf16-f32/transposed-odd", CUDA, NBK_BF16, NBK_F32, 2, {8191, 8193}, {1, 0}, 0),
    CASE("other/cast/bf16-i8/transposed", CUDA, NBK_BF16, NBK_I8, 2, {8192, 8192}, {1, 0}, 0),

    FLAT("cpu/cast/f16-f32", CPU, NBK_F16, NBK_F32, 26),
    FLAT("cpu/cast/bf16-f32", CPU, NBK_BF16, NBK_F32, 26),
    FLAT("cpu/cast/f32-bf16", CPU, NBK_F32, NBK_BF16, 26),
    FLAT("cpu/cast/bf16-f8_e4m3", CPU, NBK_BF16, NBK_F8_E4M3, 26),
    {0},
};
// clang-format on
BENCH_CASES(cases)
