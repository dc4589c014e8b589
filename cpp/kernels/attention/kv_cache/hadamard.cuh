// The rotation of common/math/hadamard.h, with its bits, on blocks that lanes share.
#ifndef CPP_KERNELS_ATTENTION_KV_CACHE_HADAMARD_CUH
#define CPP_KERNELS_ATTENTION_KV_CACHE_HADAMARD_CUH

#include "cpp/kernels/common/math/hadamard.h"

namespace nbk::kv_cache {

// A lane has kCount consecutive elements, and a larger block starts at a multiple of its number of
// lanes. The whole warp calls this, with one `size`.
template <int kCount>
__device__ __forceinline__ void hadamard(float (&values)[kCount], int size) {
  const float factor = nbk_hadamard_factor(size);
#pragma unroll
  for (float &value : values) value = nbk_product(value, factor);
#pragma unroll
  for (int apart = 1; apart < kCount; apart *= 2) {
    if (apart >= NBK_SMALLEST_HADAMARD && apart >= size) return;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i & apart) continue;
      const float low = values[i];
      const float high = values[i | apart];
      values[i] = low + high;
      values[i | apart] = low - high;
    }
  }
#pragma unroll 1
  for (int lanes = 1; lanes * kCount < size; lanes *= 2) {
    // The product with a sign is exact, so this rounds as the sum or the difference does.
    const float sign = threadIdx.x & lanes ? -1.0F : 1.0F;
#pragma unroll
    for (float &value : values) value = __fmaf_rn(value, sign, __shfl_xor_sync(~0U, value, lanes));
  }
}

}  // namespace nbk::kv_cache

#endif  // CPP_KERNELS_ATTENTION_KV_CACHE_HADAMARD_CUH
