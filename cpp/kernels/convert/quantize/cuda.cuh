// The launchers of quantize's three kernel families, and the reduction that two of them share.
#ifndef CPP_KERNELS_CONVERT_QUANTIZE_CUDA_CUH
#define CPP_KERNELS_CONVERT_QUANTIZE_CUDA_CUH

#include "cpp/kernels/common/device/shared.cuh"
#include "cpp/kernels/convert/packets.cuh"
#include "cpp/kernels/convert/quantize/plan.h"

namespace nbk::quantize {

constexpr int kPacket = 16;

// Whether launch_packets can compute the scales too, in its one pass.
bool fits_one_pass(const nbk_quantize_plan &plan);

// Both write the codes. The first needs nbk_has_packets, and the second scales that are there.
nbk_status launch_packets(const nbk_quantize_plan &plan, const nbk_launch_context &context);
nbk_status launch_elements(const nbk_quantize_plan &plan, const nbk_launch_context &context);

nbk_status launch_scales(const nbk_quantize_plan &plan, const nbk_launch_context &context);
nbk_status launch_tensor_scale(const nbk_quantize_plan &plan, const nbk_launch_context &context);

nbk_status preload_packets(nbk_queue queue);
nbk_status preload_elements(nbk_queue queue);
nbk_status preload_scales(nbk_queue queue);

__device__ __forceinline__ void report_bad_table(const nbk_quantized_layout &layout) {
  if (layout.parts[NBK_PART_TABLE].data && blockIdx.x == 0 && threadIdx.x == 0 &&
      !nbk_table_ascends(&layout)) {
    nbk_report_fault(layout.faults, NBK_BAD_TABLE);
  }
}

// The highest of some magnitudes, for every thread of a team. A team is a power of two within a
// warp, or the whole block. The bits of a magnitude order as it does, with NaN on top.
__device__ __forceinline__ float team_highest(float magnitude, uint32_t team,
                                              uint32_t (&of_warps)[kWarp]) {
  uint32_t bits = nbk_f32_bits(fabsf(magnitude));
  if (team < kWarp) {
    for (uint32_t lane = team / 2; lane > 0; lane /= 2)
      bits = max(bits, __shfl_xor_sync(~0U, bits, static_cast<int>(lane)));
    return nbk_f32_from_bits(bits);
  }
  bits = __reduce_max_sync(~0U, bits);
  if (team == kWarp) return nbk_f32_from_bits(bits);
  const uint32_t lane = threadIdx.x % kWarp;
  if (lane == 0) of_warps[threadIdx.x / kWarp] = bits;
  __syncthreads();
  return nbk_f32_from_bits(__reduce_max_sync(~0U, lane < team / kWarp ? of_warps[lane] : 0));
}

}  // namespace nbk::quantize

#endif  // CPP_KERNELS_CONVERT_QUANTIZE_CUDA_CUH
