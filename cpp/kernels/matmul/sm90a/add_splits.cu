// Adds the splits that the tiled kernel left in the workspace, in order, and runs its epilogue. A
// block has a few tokens of a work tile, and each thread the sums of the consumer that wrote them.
#include "cpp/kernels/matmul/sm90a/add_splits.cuh"
#include "cpp/kernels/matmul/tiled/split_k.cuh"
#include "cpp/kernels/matmul/tiled/store.cuh"

namespace nbk::matmul::sm90a {
namespace {

using tiled::kConsumerThreads;

constexpr int kQuads = NBK_ADDED_TOKENS / 8;

template <nbk_dtype kX>
__global__ void __launch_bounds__(kConsumerThreads, 2)
    add_splits(const __grid_constant__ tiled::Params params) {
  allow_next_kernel();
  if (threadIdx.x < 2) tiled::warpgroup_barrier(lane_index()).init(tiled::kGroupWarps);
  const tiled::BatchTile work = tiled::own_part(params, 0, NBK_ADDED_TOKENS);
  const int first = params.scheduler.rank() * kQuads;
  __syncthreads();
  wait_for_earlier_kernels();
  if (work.tokens <= 0) return;
  constexpr float4 kNothing = {-0.0F, -0.0F, -0.0F, -0.0F};
  float4 sums[kQuads][NBK_MOST_SPLITS];
#pragma unroll
  for (int split = 0; split < NBK_MOST_SPLITS; ++split) {
    const float4 *from = tiled::split_sums_of(params, 0, split);
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      sums[i][split] =
          split < params.config.splits ? from[size_t{kConsumerThreads} * (first + i)] : kNothing;
    }
  }
  float total[4 * kQuads];
#pragma unroll
  for (size_t i = 0; i < kQuads; ++i) {
    float4 quad = kNothing;
#pragma unroll
    for (const float4 next : sums[i]) quad = tiled::plus(quad, next);
    __builtin_memcpy(&total[4 * i], &quad, sizeof quad);
  }
  tiled::Store<kX, 4 * kQuads>::run(params, work, total);
}

}  // namespace

Kernel<tiled::Params> find_adder(nbk_dtype x) {
  return x == NBK_F16 ? add_splits<NBK_F16> : add_splits<NBK_BF16>;
}

}  // namespace nbk::matmul::sm90a
