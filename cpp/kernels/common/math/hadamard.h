// The rotation of NBK_CACHE_HADAMARD in f32, for both back ends. It is its own inverse. Elements
// are scaled first, so that a sum overflows only if a result does. Then come butterflies between
// elements 1, 2, 4, ... apart: code that keeps this order gets the same bits.
#ifndef CPP_KERNELS_COMMON_MATH_HADAMARD_H
#define CPP_KERNELS_COMMON_MATH_HADAMARD_H

#include "cpp/kernels/common/math/quantized_values.h"

enum { NBK_SMALLEST_HADAMARD = 8, NBK_LARGEST_HADAMARD = 64 };

// The size of the blocks in a head.
NBK_INLINE int32_t nbk_hadamard_size(int64_t head_size) {
  const int64_t bits = head_size | NBK_LARGEST_HADAMARD;
  return (int32_t)(bits & -bits);
}

// 1 / sqrt(size), for 8, 16, 32 or 64.
NBK_INLINE float nbk_hadamard_factor(int32_t size) {
  return (size == 8 || size == 32 ? 0x1.6a09e6p-2F : 0.25F) * (size < 32 ? 1.0F : 0.5F);
}

// Rotates `count` floats in place. That is a multiple of `size`, the layout's `hadamard`.
NBK_INLINE void nbk_hadamard(float *values, int64_t count, int32_t size) {
  const float factor = nbk_hadamard_factor(size);
  for (int64_t i = 0; i < count; ++i) values[i] = nbk_product(values[i], factor);
  for (int32_t apart = 1; apart < size; apart *= 2) {
    for (int64_t i = 0; i < count; ++i) {
      if (i & apart) continue;
      const float low = values[i];
      const float high = values[i + apart];
      values[i] = low + high;
      values[i + apart] = low - high;
    }
  }
}

#endif  // CPP_KERNELS_COMMON_MATH_HADAMARD_H
