// The matmul kernel. Two warps stream weights and x through a ring of stages in shared memory, and
// the others multiply them. Each kernel has several codecs, and picks one around its loop over K.
#ifndef CPP_KERNELS_MATMUL_KERNEL_CUH
#define CPP_KERNELS_MATMUL_KERNEL_CUH

#include "cpp/kernels/matmul/consumer.cuh"
#include "cpp/kernels/matmul/finish.cuh"
#include "cpp/kernels/matmul/producer.cuh"

namespace nbk {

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
__device__ __forceinline__ void set_up_barriers(const nbk_geometry &geometry, int producers) {
  const int first = warp_index();
  if (!is_elected()) return;
#pragma unroll 1
  for (int stage = first; stage <= geometry.stages; stage += geometry.warps + NBK_PRODUCERS) {
    const bool is_in_ring = stage < geometry.stages;
    const Barrier full = is_in_ring ? full_barrier(stage) : norm_barrier();
    full.init(producers);
    empty_barrier(full).init(is_in_ring || geometry.finishes_alone ? geometry.warps : 1);
  }
}

// 4-bit weights have kernels of their own, `kIsNarrow`. They leave the least time for each byte,
// and beside the code for matrices in place their loops would spill registers.
template <nbk_dtype kX, bool kIsNarrow, int kTiles, int kTokens, int kWarps>
__global__ void __launch_bounds__((kWarps + NBK_PRODUCERS) * kWarp, 1)
    matmul(const __grid_constant__ Job job) {
  const nbk_geometry &geometry = job.geometry;
  const bool holds_x = kTokens == kOctet && geometry.holds_x;
  const bool finishes_alone = kTokens == kOctet && geometry.finishes_alone;
  set_up_barriers(geometry, holds_x ? 1 : NBK_PRODUCERS);
  const Place place(job, blockIdx.x);
  const Warp warp(job, warp_index(), kTokens);
  __syncthreads();
  if (warp.index >= geometry.warps) {
    if (warp.index == geometry.warps) {
      produce_weights<kIsNarrow>(job, place, holds_x && geometry.fuses_norm);
    } else {
      prefetch_vectors(job, place);
      if (!holds_x) produce_x(job, place);
      help_to_finish<kX>(job, place, finishes_alone);
    }
    return finish_copies();
  }

  if (!job.constant_weights) wait_for_earlier_kernels();
  if (!kIsNarrow && !job.is_packed && job.tiling.scales.dtype && !job.streams_scales &&
      warp.slice < job.tiling.steps)
    gather_all_factors<kTiles>(job, place, warp, warp.slice);
  if (nbk_uses_table(job.tiling.codec)) build_table<kX>(job);
  using OwnSharer = Sharer<kTiles, kTokens / kOctet>;
  const OwnSharer early_sharer(job, place, threadIdx.x);
  Sums<kTiles, kTokens / kOctet> sums;
  consume<kX, kIsNarrow>(job, place, warp, sums);
  if (finishes_alone) {
    early_sharer.share(sums);
    return handover_barrier().arrive();
  }
  // Worked out afresh. Held across the loop, they would spill, and come back from L2.
  const Place same_place(job, read_afresh_block());
  const uint32_t thread = read_afresh_thread();
  const OwnSharer sharer(job, same_place, thread);
  Finisher finisher(job, same_place, thread);
  finisher.read_residual(job);
  handover_barrier().wait(0);
  sync_first_warps(geometry.warps);
  sharer.share(sums);
  sync_first_warps(geometry.warps);
  finisher.finish<kX>(job, true);
}

template <nbk_dtype kX>
Kernel<Job> kernel_of(int index) {
#define NBK_ENTRY(tiles, tokens, warps, clocks) \
  matmul<kX, false, tiles, tokens, warps>, matmul<kX, true, tiles, tokens, warps>,
  static constexpr Kernel<Job> kKernels[] = {NBK_MATMUL_VARIANTS(NBK_ENTRY)};
#undef NBK_ENTRY
  return kKernels[index];
}

}  // namespace nbk

#endif  // CPP_KERNELS_MATMUL_KERNEL_CUH
