// The grouped matmul on wgmma, over the tiled matmul's mainloop.
#ifndef CPP_KERNELS_MOE_SM90A_KERNEL_CUH
#define CPP_KERNELS_MOE_SM90A_KERNEL_CUH

#include "cpp/kernels/matmul/sm90a/wgmma_tile.cuh"
#include "cpp/kernels/moe/epilogue.cuh"
#include "cpp/kernels/moe/mxfp4.cuh"
#include "cpp/kernels/moe/pipeline.cuh"

namespace nbk::moe::sm90a {

using matmul::tiled::kThreads;
using Pipeline = matmul::tiled::RingConsumer<true>;

template <nbk_dtype kX, Kind kKind, int kTokens>
struct Tile : matmul::sm90a::WgmmaTile<kX, kKind, kTokens> {
  static constexpr bool kHasSplits = false;
};

template <class Tile>
__device__ __forceinline__ void multiply(const Params &params, Pipeline &pipeline,
                                         typename matmul::tiled::Mainloop<Tile>::Sums &sums) {
  using Mainloop = matmul::tiled::Mainloop<Tile>;
  const matmul::tiled::KRange all = {0, params.layout.k_tiles};
  if constexpr (Tile::kX == NBK_BF16 && Tile::kKind == Kind::kNibbles) {
    if (params.is_mxfp4) {
      return Mainloop::template multiply_codes<Mxfp4Codec<true>, matmul::NoQuantParams>(
          params, pipeline, all, sums);
    }
  }
  Mainloop::run(params, pipeline, all, sums);
}

template <class Tile>
__device__ __forceinline__ void consume(const Params &params, const nbk_expert_tile &work,
                                        Pipeline &pipeline) {
  float sums[Tile::kTokens / 2];
  multiply<Tile>(params, pipeline, sums);
  if (warp_index() < work.tiles) Epilogue<Tile::kX>(params, work, warp_index()).run(sums);
}

template <nbk_dtype kX, Kind kKind>
__global__ void __launch_bounds__(kThreads, 1)
    multiply_experts(const __grid_constant__ Params params) {
  using Narrow = Tile<kX, kKind, 64>;  // Its share of the registers suits all three.
  set_up_barriers(params);
  __syncthreads();
  const int producer = warp_index() - NBK_CONSUMER_WARPS;
  if (producer >= 0) {
    Narrow::become_producer();
    if (producer < kProducers) produce<kKind != Kind::kPlain>(params, producer);
    return;
  }

  Narrow::become_consumer();
  if constexpr (kKind != Kind::kPlain) set_up_table<kX>(params);
  Pipeline pipeline;
  for_each_work_tile(params, [&](const nbk_expert_tile &work) NBK_INLINE_LAMBDA {
    wait_for_earlier_kernels();
    const int width = nbk_wgmma_width(uniform(work.tokens));
    if (width == 64) return consume<Narrow>(params, work, pipeline);
    if (width == 128) return consume<Tile<kX, kKind, 128>>(params, work, pipeline);
    consume<Tile<kX, kKind, NBK_WGMMA_TOKENS>>(params, work, pipeline);
  });
}

template <nbk_dtype kX>
Kernel<Params> kernel_of(Kind kind) {
  if (kind == Kind::kPlain) return multiply_experts<kX, Kind::kPlain>;
  return kind == Kind::kNibbles ? multiply_experts<kX, Kind::kNibbles>
                                : multiply_experts<kX, Kind::kBytes>;
}

extern template Kernel<Params> kernel_of<NBK_F16>(Kind);

}  // namespace nbk::moe::sm90a

#endif  // CPP_KERNELS_MOE_SM90A_KERNEL_CUH
