// The matmul for f32 weights, such as a router's, on the CUDA cores. A block has four rows and
// eight tokens. Its threads take K four columns at a time in turn, and their sums are added in a
// fixed order.
#include "cpp/kernels/matmul/epilogue.cuh"
#include "cpp/kernels/matmul/f32_weights.cuh"

namespace nbk::matmul::f32_weights {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;
constexpr int kTokens = 8;

struct Params : matmul::Params {
  Divisor quads;
  int64_t tokens;
  int32_t first_row;
  int32_t end_row;
};

struct Block {
  int32_t row;
  int64_t first_token;
  int tokens;
};

// Adds the products of four columns. Rows and tokens past the block's repeat its last, so that no
// branch keeps the loads apart.
template <class ReadWeights, class ReadX>
__device__ __forceinline__ void add_products(const Params &params, const Block &block,
                                             const nbk_rows &source, int column,
                                             ReadWeights read_weights, ReadX read_x,
                                             Quad (&sums)[kTokens]) {
  Quad weights[4];
#pragma unroll
  for (int i = 0; i < 4; ++i)
    weights[i] =
        read_weights(nbk_address_in(&source, nbk_min(block.row + i, params.end_row - 1), column));
#pragma unroll
  for (int token = 0; token < kTokens; ++token) {
    const Quad x = read_x(nbk_address_in(
        &params.input.x, block.first_token + nbk_min(token, block.tokens - 1), column));
#pragma unroll
    for (int i = 0; i < 16; ++i)
      sums[token].of[i / 4] = fmaf(weights[i / 4].of[i % 4], x.of[i % 4], sums[token].of[i / 4]);
  }
}

__device__ __forceinline__ void sum_columns(const Params &params, const Block &block,
                                            const nbk_rows &source, Quad (&sums)[kTokens]) {
  const nbk_rows &x = params.input.x;
  auto column = static_cast<int>(threadIdx.x * 4);
  const auto sum_packets = [&](nbk_dtype dtype) NBK_INLINE_LAMBDA {
#pragma unroll 1
    for (; column + 4 <= params.columns; column += kThreads * 4)
      add_products(
          params, block, source, column,
          [](const uint8_t *at) { return read_packet<4>(at, NBK_F32); },
          [&](const uint8_t *at) { return read_packet<4>(at, dtype); }, sums);
  };
  if (source.has_packets && x.has_packets)
    x.dtype == NBK_F16 ? sum_packets(NBK_F16) : sum_packets(NBK_BF16);
  const auto reader = [&](const nbk_rows &rows) {
    return [&](const uint8_t *at) { return read_floats<4>(rows, at, params.columns - column); };
  };
#pragma unroll 1
  for (; column < params.columns; column += kThreads * 4)
    add_products(params, block, source, column, reader(source), reader(x), sums);
}

__global__ void __launch_bounds__(kThreads) multiply(const __grid_constant__ Params params) {
  __shared__ Quad of_warps[2][kWarps][kTokens];
  allow_next_kernel();
  uint32_t block = blockIdx.x;
  const auto row = static_cast<int32_t>(params.first_row + params.quads.split(block) * 4);
  const int64_t first_token = int64_t{block} * kTokens;
  const auto tokens = static_cast<int>(nbk_min(params.tokens - first_token, kTokens));
  wait_for_earlier_kernels();
#pragma unroll 1
  for (int which = 0; which < params.matrices; ++which) {
    Quad sums[kTokens] = {};
    sum_columns(params, {row, first_token, tokens}, params.matrix[which].source, sums);
#pragma unroll
    for (int token = 0; token < kTokens; ++token) {
      if (token >= tokens) break;
      for (float &sum : sums[token].of) sum = warp_sum(sum);
      if (lane_index() == 0) of_warps[which][threadIdx.x / kWarp][token] = sums[token];
    }
  }
  __syncthreads();
  if (threadIdx.x >= tokens) return;
  const int64_t token = first_token + threadIdx.x;
  const int count = params.end_row - row;
  const auto add_warps = [&](int which) {
    Quad total = {};
    for (const auto &warp : of_warps[which]) {
      for (int i = 0; i < 4; ++i) total.of[i] += warp[threadIdx.x].of[i];
    }
    return total;
  };
  Quad values = finish_quad<NBK_BF16>(
      params, add_warps, [&](int which) { return load_affine(params, which, row, count, false); });
  if (params.residual.data)
    add_residual(values, read_floats<4>(params.residual,
                                        nbk_address_in(&params.residual, token, row), count));
  write_floats(params.out, nbk_address_in(&params.out, token, row), count, values,
               NBK_OVERFLOW_NONFINITE);
}

bool supports(const nbk_matmul_plan &plan, const nbk_gpu &) {
  return plan.layout.codes == NBK_F32 && plan.batch == 1;
}

nbk_status run(const nbk_matmul_plan &plan, const nbk_launch_context &context) {
  Params params = {};
  NBK_TRY(make_params(plan, context.queue, kPortable, 0, params));
  if (needs_prepared_x(plan)) NBK_TRY(prepare_x(plan, context, params));
  params.quads = Divisor(nbk_div_ceil(plan.rows, 4));
  params.tokens = plan.tokens;
  params.first_row = plan.first_row;
  params.end_row = plan.first_row + plan.rows;
  return launch(context, multiply, params.quads.value() * nbk_div_ceil(plan.tokens, kTokens),
                kThreads, params);
}

nbk_status load(nbk_queue queue) { return preload(queue, multiply); }

}  // namespace

const Variant<nbk_matmul_plan> kVariant = {supports, run, load};

}  // namespace nbk::matmul::f32_weights
