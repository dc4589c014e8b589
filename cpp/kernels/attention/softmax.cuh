// The online softmax of one row over a segment, and the fold of segments. Every kernel goes through
// these functions, whose roundings are all spelled out. Scores are in base 2.
#ifndef CPP_KERNELS_ATTENTION_SOFTMAX_CUH
#define CPP_KERNELS_ATTENTION_SOFTMAX_CUH

#include <nibkern/types/scalar.h>

#include <cfloat>

#include "cpp/kernels/common/device/shared.cuh"

namespace nbk::attention {

// The largest of no scores. It is finite so that a masked score of -infinity gives 0, not NaN.
constexpr float kNoScore = -FLT_MAX;

// 1 for 0.
__device__ __forceinline__ float exp2_of(float value) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// Exponents here are biased, as in an f32.
__device__ __forceinline__ int exponent_of(float value) {
  return static_cast<int>((nbk_f32_bits(value) >> 23) & 0xFF);
}

__device__ __forceinline__ float power_of_two(int exponent) {
  return nbk_f32_from_bits(static_cast<uint32_t>(exponent) << 23);
}

// Over the four lanes that share a row of the accumulators.
__device__ __forceinline__ float quad_max(float value) {
  value = fmaxf(value, __shfl_xor_sync(~0U, value, 1));
  return fmaxf(value, __shfl_xor_sync(~0U, value, 2));
}

__device__ __forceinline__ float quad_sum(float value) {
  value = __fadd_rn(value, __shfl_xor_sync(~0U, value, 1));
  return __fadd_rn(value, __shfl_xor_sync(~0U, value, 2));
}

// Probabilities times V's factors must fit f16, whatever the scales. So a row keeps `top`, the
// exponent of the largest factor that it has seen in the segment, and takes that to 2^13.
struct OnlineSoftmax {
  static constexpr int kLeastTop = 16;
  static constexpr int kTopOfOne = 127;
  static constexpr int kUnscaledTop = 140;

  int top;
  float row_max;
  float total;  // Of this lane's tokens.

  __device__ __forceinline__ static OnlineSoftmax fresh(int top) { return {top, kNoScore, 0}; }

  __device__ __forceinline__ float gain() const { return power_of_two(127 + kUnscaledTop - top); }
  __device__ __forceinline__ float loss() const { return power_of_two(127 + top - kUnscaledTop); }

  // Takes in a KV tile's row max and top, and returns the factor for the sums so far.
  __device__ __forceinline__ float advance(float tile_max, int tile_top) {
    const float larger = fmaxf(row_max, tile_max);
    const float shrink = exp2_of(__fsub_rn(row_max, larger));
    const int rise = max(min(tile_top, 254) - top, 0);
    row_max = larger;
    top += rise;
    total = __fmul_rn(total, shrink);
    return __fmul_rn(shrink, power_of_two(max(127 - rise, 0)));
  }

  __device__ __forceinline__ float probability(float score) const {
    return exp2_of(__fsub_rn(score, row_max));
  }

  // This lane's sums of probabilities for each 16 tokens of the KV tile, which it uses up.
  template <int kCount>
  __device__ __forceinline__ void add(float (&sums)[kCount]) {
#pragma unroll
    for (int step = 1; step < kCount; step *= 2) {
#pragma unroll
      for (int i = 0; i < kCount; i += 2 * step) sums[i] = __fadd_rn(sums[i], sums[i + step]);
    }
    total = __fadd_rn(total, sums[0]);
  }
};

// Joins a row's sums over earlier segments with those over the next.
struct Fold {
  float row_max;
  float earlier;
  float next;

  __device__ __forceinline__ static Fold of(float earlier_max, float next_max) {
    const float larger = fmaxf(earlier_max, next_max);
    return {larger, exp2_of(__fsub_rn(earlier_max, larger)), exp2_of(__fsub_rn(next_max, larger))};
  }

  __device__ __forceinline__ float operator()(float earlier_sum, float next_sum) const {
    return __fmaf_rn(next_sum, next, __fmul_rn(earlier_sum, earlier));
  }
};

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_SOFTMAX_CUH
