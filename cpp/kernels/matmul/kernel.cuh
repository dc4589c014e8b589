// The matmul kernel. Two warps stream weights and x through a ring of stages in shared memory, and
// the others multiply them. The codec is chosen at run time, once, around the loop over K.
#ifndef CPP_KERNELS_MATMUL_KERNEL_CUH
#define CPP_KERNELS_MATMUL_KERNEL_CUH

#include "cpp/kernels/matmul/consumer.cuh"
#include "cpp/kernels/matmul/finish.cuh"
#include "cpp/kernels/matmul/norm.cuh"
#include "cpp/kernels/matmul/producer.cuh"

namespace nbk {

// All of the block's x, normalised, by the multiplying warps.
template <nbk_dtype kX>
__device__ __forceinline__ void load_normalised(const Job &job, const Place &place) {
  const nbk_geometry &geometry = job.geometry;
  const uint32_t strands = shared_memory() + geometry.strands_at;
#pragma unroll 1
  for (int token = 0; token < place.tokens; ++token) {
    sum_squares(job.input, place.first_token + token, geometry.warps,
                strands + token * NBK_STRANDS * 4);
  }
  sync_first_warps(geometry.warps);
#pragma unroll 1
  for (int token = 0; token < place.tokens; ++token) {
    const float inverse = inverse_rms(job.input, strands + token * NBK_STRANDS * 4);
    const uint32_t row = shared_memory() + geometry.x_at + token * geometry.x_pitch;
#pragma unroll 1
    for (auto column = static_cast<int>(threadIdx.x * kPiece);
         column < job.tiling.steps * job.tiling.step; column += geometry.warps * kRun) {
      shared<uint4>(row + column * 2) =
          normalised_piece<kX>(job.input, place.first_token + token, column, inverse);
    }
  }
  sync_first_warps(geometry.warps);
}

template <nbk_dtype kX, int kTiles, int kTokens, int kWarps, int kBlocks>
__global__ void __launch_bounds__((kWarps + 2) * kWarp, kBlocks)
    matmul(const __grid_constant__ Job job) {
  const nbk_geometry &geometry = job.geometry;
  if (threadIdx.x < geometry.stages) {
    const Barrier full = full_barrier(static_cast<int>(threadIdx.x));
    full.init(geometry.fuses_norm ? 1 : 2);
    empty_barrier(full).init(geometry.warps);
  }
  const Place place(job);
  const Warp warp(geometry, warp_index());
  __syncthreads();
  if (warp.index >= geometry.warps) return produce(job, place, warp.index > geometry.warps);

  prefetch_vectors(job, place);
  if (!job.constant_weights) wait_for_earlier_kernels();
  if (!job.is_packed && job.tiling.scales.dtype && warp.slice < job.tiling.steps)
    gather_all_factors<kTiles>(job, place, warp, warp.slice);
  if (nbk_uses_table(job.tiling.codec)) build_table<kX>(job);
  if (kTokens == kOctet && geometry.fuses_norm) {
    wait_for_earlier_kernels();
    load_normalised<kX>(job, place);
  }
  Sums<kTiles, kTokens / kOctet> sums;
  consume<kX>(job, place, warp, sums);
  wait_for_earlier_kernels();
  finish<kX>(job, place, warp, sums);
}

template <nbk_dtype kX>
Kernel<Job> kernel_of(int variant) {
#define NBK_ENTRY(...) matmul<kX, __VA_ARGS__>,
  static constexpr Kernel<Job> kKernels[] = {NBK_MATMUL_VARIANTS(NBK_ENTRY)};
#undef NBK_ENTRY
  return kKernels[variant];
}

}  // namespace nbk

#endif  // CPP_KERNELS_MATMUL_KERNEL_CUH
