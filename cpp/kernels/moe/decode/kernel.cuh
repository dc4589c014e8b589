// The grouped matmul on mma.sync, over the decode matmul's loop. Each work tile takes the smallest
// form that has room for its tokens and rows.
#ifndef CPP_KERNELS_MOE_DECODE_KERNEL_CUH
#define CPP_KERNELS_MOE_DECODE_KERNEL_CUH

#include "cpp/kernels/matmul/decode/multiply.cuh"
#include "cpp/kernels/matmul/tiled/mainloop.cuh"
#include "cpp/kernels/moe/codecs.cuh"
#include "cpp/kernels/moe/epilogue.cuh"
#include "cpp/kernels/moe/pipeline.cuh"

namespace nbk::moe::decode {

using matmul::decode::kOctet;
using Pipeline = matmul::tiled::RingConsumer<false>;

constexpr int kThreads = (NBK_CONSUMER_WARPS + kProducers) * kWarp;
constexpr int kMostTiles = NBK_MOST_TILES / NBK_CONSUMER_WARPS;  // Of a warp.
constexpr int kMostOctets = NBK_DECODE_TOKENS / kOctet;
using Sums = float[kMostTiles][kMostOctets * 4];

// A consumer warp's part of a work tile.
struct Share {
  int first_tile;
  int tiles;
  int tokens;
  bool is_single;  // No warp has a second tile.

  __device__ __forceinline__ explicit Share(const nbk_expert_tile &work)
      : tokens(uniform(work.tokens)) {
    const int all = uniform(work.tiles);
    is_single = all <= NBK_CONSUMER_WARPS && tokens <= kOctet;
    const int most = is_single ? 1 : kMostTiles;
    first_tile = warp_index() * most;
    tiles = nbk_min(all - first_tile, most);
  }
};

template <class Codes, class Reader, int kTiles, int kOctets>
__device__ __forceinline__ void mainloop(const Params &params, const Share &share,
                                         Pipeline &pipeline, Sums &sums) {
  const Codes codec(params.layout);
  const Reader reader(params.layout);
  const nbk_stage_layout &layout = params.config.stage;
  const int codes = pin_register(layout.codes + share.first_tile * layout.code_pitch);
  // A lane whose token does not exist reads the last one.
  int x[kOctets];
#pragma unroll
  for (int i = 0; i < kOctets; ++i) {
    x[i] = pin_register(nbk_min(i * kOctet + lane_index() / 4, share.tokens - 1) * params.in.pitch +
                        lane_index() % 4 * 8);
  }
  matmul::decode::Accumulators<kTiles, kOctets> acc;
#pragma unroll 1
  for (int left = params.layout.k_tiles; left > 0; --left) {
    const uint32_t stage = stage_address(params, pipeline.stage());
    matmul::decode::Operands<kTiles, kOctets> at;
#pragma unroll
    for (int i = 0; i < kTiles; ++i)
      at.codes[i] = at.packed_tiles[i] = stage + codes + i * layout.code_pitch;
#pragma unroll
    for (int i = 0; i < kOctets; ++i) at.x[i] = stage + x[i];
    pipeline.wait();
    matmul::decode::multiply(params.layout, codec, reader, at, acc);
    pipeline.release(params, pipeline.stage(), true);
    __syncwarp();
    pipeline.advance(params);
  }
#pragma unroll
  for (int i = 0; i < kTiles * kOctets * 4; ++i)
    sums[i / 4 / kOctets][i % (kOctets * 4)] = acc.of[i / 4 / kOctets][i / 4 % kOctets][i % 4];
}

template <class Codes, class Reader>
__device__ __forceinline__ void run_form(const Params &params, const Share &share,
                                         Pipeline &pipeline, Sums &sums) {
  if (share.is_single) return mainloop<Codes, Reader, 1, 1>(params, share, pipeline, sums);
  if constexpr (Codes::kBits == 4 && !Reader::kIsFine) {
    if (share.tokens <= kOctet) return mainloop<Codes, Reader, 2, 1>(params, share, pipeline, sums);
  }
  if constexpr (Codes::kBits == 4) {
    if (share.tokens <= 2 * kOctet)
      return mainloop<Codes, Reader, 2, 2>(params, share, pipeline, sums);
  }
  mainloop<Codes, Reader, kMostTiles, kMostOctets>(params, share, pipeline, sums);
}

// For a warp with no rows.
__device__ __forceinline__ void pass_stages(const Params &params, Pipeline &pipeline) {
#pragma unroll 1
  for (int left = params.layout.k_tiles; left > 0; --left) {
    pipeline.wait();
    SharedStorage::stage(pipeline.stage()).empty().arrive();
    __syncwarp();
    pipeline.advance(params);
  }
}

template <nbk_dtype kX, bool kIsNarrow>
__global__ void __launch_bounds__(kThreads, 2)
    multiply_experts(const __grid_constant__ Params params) {
  set_up_barriers(params);
  __syncthreads();
  if (warp_index() >= NBK_CONSUMER_WARPS)
    return produce<false>(params, warp_index() - NBK_CONSUMER_WARPS);

  set_up_table<kX>(params);
  Pipeline pipeline;
  for_each_work_tile(params, [&](const nbk_expert_tile &work) NBK_INLINE_LAMBDA {
    const Share share(work);
    wait_for_earlier_kernels();
    if (share.tiles <= 0) return pass_stages(params, pipeline);
    Sums sums = {};
    with_codec<kX, kIsNarrow>(params, [&](auto codec, auto reader) NBK_INLINE_LAMBDA {
      run_form<typename decltype(codec)::type, typename decltype(reader)::type>(params, share,
                                                                                pipeline, sums);
    });
    // Worked out afresh, to leave the mainloop its registers.
    const Share same(work);
#pragma unroll 1
    for (int i = 0; i < same.tiles; ++i) {
      Epilogue<kX>(params, work, same.first_tile + i).run(sums[0]);
      __builtin_memcpy(sums[0], sums[1], sizeof sums[0]);
    }
  });
}

template <nbk_dtype kX>
Kernel<Params> kernel_of(Kind kind) {
  return kind == Kind::kNibbles ? multiply_experts<kX, true> : multiply_experts<kX, false>;
}

extern template Kernel<Params> kernel_of<NBK_F16>(Kind);

}  // namespace nbk::moe::decode

#endif  // CPP_KERNELS_MOE_DECODE_KERNEL_CUH
