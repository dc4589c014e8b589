// What the append's CUDA files share.
#ifndef CPP_KERNELS_ATTENTION_KV_CACHE_APPEND_CUDA_CUH
#define CPP_KERNELS_ATTENTION_KV_CACHE_APPEND_CUDA_CUH

#include "cpp/kernels/attention/kv_cache/append/steps.h"
#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/common/device/shared.cuh"

namespace nbk::append {

constexpr int kThreads = 256;

// A team is a power of two of neighbouring lanes. The whole warp calls this.
__device__ __forceinline__ float team_highest(float value, int team) {
#pragma unroll
  for (int apart = 1; apart < kWarp; apart *= 2) {
    if (apart < team) value = nbk_higher(value, __shfl_xor_sync(~0U, value, apart));
  }
  return value;
}

__device__ __forceinline__ nbk_range team_range(nbk_range range, int team) {
  return {-team_highest(-range.low, team), team_highest(range.high, team)};
}

// In packets, a norm covers a cache's data and no more. So where it ends inside K's data, and no
// scale or rotation joins the two parts, this describes the rest as a tail of the data's format.
nbk_append_plan split_at_norm(const nbk_append_plan &plan);

bool has_packets(const nbk_append_plan &plan);
nbk_status launch_packets(const nbk_append_plan &plan, const nbk_launch_context &context);
nbk_status preload_packets(nbk_queue queue);

}  // namespace nbk::append

#endif  // CPP_KERNELS_ATTENTION_KV_CACHE_APPEND_CUDA_CUH
