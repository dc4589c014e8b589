// The decode kernel. Two producer warps stream weights and x through a pipeline in shared memory,
// and the consumer warps multiply them. Each kernel has several codecs, and picks one around its
// mainloop.
#ifndef CPP_KERNELS_MATMUL_DECODE_KERNEL_CUH
#define CPP_KERNELS_MATMUL_DECODE_KERNEL_CUH

#include "cpp/kernels/matmul/decode/mainloop.cuh"
#include "cpp/kernels/matmul/decode/producer.cuh"
#include "cpp/kernels/matmul/decode/split_k.cuh"

namespace nbk::matmul::decode {

__device__ __forceinline__ uint32_t read_afresh_block() {
  uint32_t index;
  asm volatile("mov.u32 %0, %%ctaid.x;" : "=r"(index));
  return index;
}

__device__ __forceinline__ uint32_t read_afresh_thread() {
  uint32_t index;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(index));
  return index;
}

// Ahead of a __syncthreads. A warp sets up one barrier at a time, so they all take a share.
__device__ __forceinline__ void set_up_barriers(const nbk_matmul_config &config, int producers) {
  const int first = warp_index();
  if (!is_elected()) return;
#pragma unroll 1
  for (int stage = first; stage <= config.stages; stage += config.warps + NBK_PRODUCERS) {
    const bool is_in_ring = stage < config.stages;
    const Stage barriers =
        is_in_ring ? SharedStorage::stage(stage) : SharedStorage::extra_barriers();
    barriers.full().init(producers);
    barriers.empty().init(is_in_ring || config.has_epilogue_warp ? config.warps : 1);
  }
}

// For the second producer, once it has started any last copy of x. The next kernel waits for the
// epilogue, so this warp fetches what it can for it, and runs it too if the output is small.
template <nbk_dtype kX>
__device__ __forceinline__ void assist_epilogue(const Params &params, const WorkTile &work,
                                                bool runs_it) {
  if (!params.constant_weights) wait_for_earlier_kernels();
  load_affines(params, params.epilogue, work);
  if (!runs_it) return handover_barrier().arrive();
  Epilogue epilogue(params, params.epilogue, work, lane_index());
  const auto wait = [&] {
    wait_for_earlier_kernels();
    epilogue.read_residual(params);
    __syncwarp();
    handover_barrier().wait(0);
  };
  warm_icache_and_run<true>(wait, [&](bool is_live) {
    epilogue.run<kX>(params, params.epilogue, SplitKReader(params, epilogue, is_live), is_live);
  });
}

// 4-bit weights have kernels of their own, `kIsNarrow`. They leave the least time for each byte,
// and beside the code for matrices in place their loops would spill registers.
template <nbk_dtype kX, bool kIsNarrow, int kTiles, int kTokens, int kWarps>
__global__ void __launch_bounds__((kWarps + NBK_PRODUCERS) * kWarp, 1)
    multiply_tiles(const __grid_constant__ Params params) {
  const nbk_matmul_config &config = params.config;
  const bool has_resident_x = kTokens == kOctet && config.has_resident_x;
  const bool has_epilogue_warp = kTokens == kOctet && config.has_epilogue_warp;
  set_up_barriers(config, has_resident_x ? 1 : NBK_PRODUCERS);
  const WorkTile work = params.scheduler.tile(blockIdx.x);
  const Warp warp(params, warp_index(), kTokens);
  __syncthreads();

  // Producers.
  if (warp.index >= config.warps) {
    if (warp.index == config.warps) {
      produce_weights<kIsNarrow>(params, work, has_resident_x && config.fuses_norm);
    } else {
      prefetch_vectors(params, work);
      if (!has_resident_x) produce_x(params, work);
      assist_epilogue<kX>(params, work, has_epilogue_warp);
    }
    return cp_async_wait_all();
  }

  // Consumers: the mainloop.
  if (!params.constant_weights) wait_for_earlier_kernels();
  if (!kIsNarrow && !params.is_packed && params.layout.scales.dtype && !params.streams_scales &&
      warp.split < params.layout.k_tiles)
    gather_all_quant_params<kTiles>(params, work, warp, warp.split);
  if (nbk_uses_table(params.layout.codec)) build_table<kX>(params, config.warps);
  using Writer = SplitKWriter<kTiles, kTokens / kOctet>;
  const Writer early_writer(params, work, threadIdx.x);
  Accumulators<kTiles, kTokens / kOctet> acc;
  consume<kX, kIsNarrow>(params, work, warp, acc);

  // The split-K reduction and the epilogue.
  if (has_epilogue_warp) {
    early_writer.write(acc);
    return handover_barrier().arrive();
  }
  // Worked out afresh. Held across the loop, they would spill, and come back from L2.
  const WorkTile same_work = params.scheduler.tile(read_afresh_block());
  const uint32_t thread = read_afresh_thread();
  const Writer writer(params, same_work, thread);
  Epilogue epilogue(params, params.epilogue, same_work, thread);
  epilogue.read_residual(params);
  handover_barrier().wait(0);
  sync_first_warps(config.warps);
  writer.write(acc);
  sync_first_warps(config.warps);
  epilogue.run<kX>(params, params.epilogue, SplitKReader(params, epilogue, true), true);
}

template <nbk_dtype kX>
Kernel<Params> kernel_of(int index) {
#define NBK_ENTRY(tiles, tokens, warps, clocks) \
  multiply_tiles<kX, false, tiles, tokens, warps>, multiply_tiles<kX, true, tiles, tokens, warps>,
  static constexpr Kernel<Params> kKernels[] = {NBK_MATMUL_WARP_TILES(NBK_ENTRY)};
#undef NBK_ENTRY
  return kKernels[index];
}

}  // namespace nbk::matmul::decode

#endif  // CPP_KERNELS_MATMUL_DECODE_KERNEL_CUH
