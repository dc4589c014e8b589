// The slim kernel: the decode kernel for one format and one wave of blocks, in so few registers
// that two blocks of 16 consumers fit a multiprocessor. See README.md.
#ifndef CPP_KERNELS_MATMUL_DECODE_SLIM_CUH
#define CPP_KERNELS_MATMUL_DECODE_SLIM_CUH

#include "cpp/kernels/matmul/decode/kernel.cuh"
#include "cpp/kernels/matmul/decode/slim_epilogue.cuh"
#include "cpp/kernels/matmul/decode/slim_norm.cuh"

namespace nbk::matmul::decode::slim {

// It calls `after_wait` once earlier kernels have ended.
template <nbk_dtype kX, nbk_codec kCodec, class Reader, int kTiles, int kOctets, class AfterWait>
__device__ __forceinline__ void mainloop(const Params &params, const WorkTile &work,
                                         const Warp &warp, Accumulators<kTiles, kOctets> &acc,
                                         AfterWait after_wait) {
  using Codes = Codec<kX, kCodec>;
  const nbk_matmul_config &config = params.config;
  const Codes codec(params.layout);
  const Reader quant(params.layout);
  Operands<kTiles, kOctets> at = first_operands<kTiles, kOctets, Codes>(params, work, warp);
#pragma unroll
  for (int i = 0; i < kTiles; ++i) at.packed_tiles[i] = at.codes[i];
  const int x_bytes = params.layout.splits * Codes::kChunks * NBK_TILE * 2;
  const int k_iters =
      (params.layout.k_tiles - warp.split + params.layout.splits - 1) >> params.layout.split_shift;
  // Nothing is copied over the later ones, so nothing waits for them to empty.
  const int refilled = config.k_iters - config.stages;
  if constexpr (kOctets > 1) {
    wait_for_earlier_kernels();  // So many tokens' x is never resident.
  } else if (config.fuses_norm && ShortNorm<kX>::suits(params)) {
    ShortNorm<kX>::run(params, warp.index);
  } else {
    wait_for_earlier_kernels();
    if (config.has_resident_x) fetch_x(params, work);
    if (config.fuses_norm) normalise_in_place<kX>(params, work, warp.index);
  }
  after_wait();
  int stage = 0;
  uint32_t parity = 0;
#pragma unroll 1
  for (int k_iter = 0; k_iter < k_iters; ++k_iter) {
    const Stage barriers = SharedStorage::stage(stage);
    barriers.full().wait(parity);
    multiply<true>(params.layout, codec, quant, at, acc);
    if (k_iter < refilled) {
      fence_async_proxy();
      barriers.empty().arrive();
      __syncwarp();
    }
    const bool wraps = stage == config.stages - 1;
    const int stages = wraps ? -stage : 1;
    stage += stages;
    parity ^= wraps;
#pragma unroll
    for (int i = 0; i < kTiles; ++i)
      at.packed_tiles[i] = at.codes[i] += stages * config.stage_bytes;
#pragma unroll
    for (uint32_t &x : at.x) x += config.has_resident_x ? x_bytes : stages * x_bytes;
  }
}

template <nbk_dtype kX, nbk_codec kCodec, class Reader, int kTiles, int kOctets>
__global__ void __launch_bounds__((NBK_SLIM_WARPS + NBK_PRODUCERS) * kWarp, 2)
    multiply_slim(const __grid_constant__ Params params) {
  const nbk_matmul_config &config = params.config;
  const Warp warp(params, warp_index(), kOctets * kOctet);
  set_up_barriers(config, config.has_resident_x ? 1 : NBK_PRODUCERS);
  // A spare block repeats another's work, only to keep its place for as long.
  const auto working = static_cast<uint32_t>(config.grid.row_blocks);
  const bool is_spare = blockIdx.x >= working;
  const WorkTile work =
      params.scheduler.tile(0, static_cast<int32_t>(blockIdx.x - (is_spare ? working : 0)));
  __syncthreads();

  if (warp.index >= config.warps) {
    if (warp.index == config.warps) {
      // Only matrices without quant params in their tiles can be in place.
      produce_weights<!std::is_same_v<Reader, NoQuantParams>>(params, work, config.fuses_norm);
    } else {
      if (!params.constant_weights) wait_for_earlier_kernels();
      prefetch_vectors(params, work);
      if (!config.has_resident_x) produce_x(params, work);
      load_affines(params, params.epilogue, work);
      __syncwarp();
      handover_barrier().arrive();
    }
    return cp_async_wait_all();
  }

  SlimEpilogue<kX, kCodec> epilogue(params, work, warp, kTiles * NBK_TILE, is_spare);
  Accumulators<kTiles, kOctets> acc;
  mainloop<kX, kCodec, Reader>(params, work, warp, acc, [&] { epilogue.read_residual(params); });
  epilogue.run(params, acc);
}

}  // namespace nbk::matmul::decode::slim

#endif  // CPP_KERNELS_MATMUL_DECODE_SLIM_CUH
