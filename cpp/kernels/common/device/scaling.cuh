// The quick ways to a packet's largest magnitude and to its quotients.
#ifndef CPP_KERNELS_COMMON_DEVICE_SCALING_CUH
#define CPP_KERNELS_COMMON_DEVICE_SCALING_CUH

#include "cpp/kernels/common/math/quantized_values.h"

namespace nbk {

// Magnitudes order as their bits do, with NaN on top, so they need no unpacking to be compared.
template <nbk_dtype kPlain, class Plain, int kCount>
__device__ __forceinline__ float own_amax(const Plain (&packets)[kCount]) {
  constexpr bool kIsPairs = nbk_dtype_bits(kPlain) == 16;
  uint32_t highest = 0;
#pragma unroll
  for (const Plain &packet : packets) {
#pragma unroll
    for (const uint32_t word : packet.words) {
      highest = kIsPairs ? __vmaxu2(highest, word & 0x7FFF7FFF) : max(highest, word & 0x7FFFFFFF);
    }
  }
  if (kIsPairs) highest = max(highest >> 16, highest & 0xFFFF);
  float amax;
  nbk_unpack(kPlain, &amax, &highest, 1);
  return amax;
}

// Equals the true quotient where nothing underflows or overflows (Markstein, 1990): the product
// with the rounded reciprocal, corrected by its exact remainder. Written so that -0 keeps its sign.
__device__ __forceinline__ float divide(float value, float scale, float reciprocal) {
  const float estimate = nbk_product(value, reciprocal);
  return __fmaf_rn(-__fmaf_rn(estimate, scale, -value), reciprocal, estimate);
}

// Within these bounds only quotients too small to change a code can underflow.
__device__ __forceinline__ bool can_divide_quickly(float scale, float amax) {
  return scale >= 0x1p-50F && scale <= 0x1p50F && amax <= 0x1p50F;
}

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_DEVICE_SCALING_CUH
