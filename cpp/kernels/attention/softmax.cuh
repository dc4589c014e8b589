// The online softmax: sums of exponentials, kept relative to the row max so far. Scores are in
// base 2.
#ifndef CPP_KERNELS_ATTENTION_SOFTMAX_CUH
#define CPP_KERNELS_ATTENTION_SOFTMAX_CUH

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

// For eight rows, whose scores of 16 tokens are an accumulator of mma_m16n8k16 with the tokens
// along M. So a lane has two rows.
struct OnlineSoftmax {
  float row_max[2] = {kNoScore, kNoScore};
  float totals[2] = {};  // Of this lane's tokens.

  // Turns scores into probabilities relative to the row max, and calls rescale(first row's factor,
  // second's) if that moves. It may lag by `slack`, which spares most tiles the rescaling.
  template <class Rescale>
  __device__ __forceinline__ void update(float (&scores)[4], float slack, Rescale rescale) {
    float best[] = {fmaxf(scores[0], scores[2]), fmaxf(scores[1], scores[3])};
    if (__any_sync(~0U, best[0] - row_max[0] > slack || best[1] - row_max[1] > slack)) {
      float shrink[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
#pragma unroll
        for (int distance = 4; distance < kWarp; distance *= 2)
          best[i] = fmaxf(best[i], __shfl_xor_sync(~0U, best[i], distance));
        if (!(best[i] - row_max[i] > slack)) best[i] = row_max[i];
        shrink[i] = exp2_of(row_max[i] - best[i]);
        row_max[i] = best[i];
        totals[i] = __fmul_rn(totals[i], shrink[i]);
      }
      rescale(shrink[0], shrink[1]);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) scores[i] = exp2_of(scores[i] - row_max[i % 2]);
#pragma unroll
    for (int i = 0; i < 2; ++i) totals[i] += scores[i] + scores[i + 2];
  }
};

// Four neighbouring elements of a row's output, over some of its tokens. Adding two merges them.
struct Partial {
  float4 sums = {};
  float row_max = kNoScore;
  float total = 0;

  template <int kCount>
  __device__ __forceinline__ void add(const Partial (&others)[kCount]) {
    const Partial before = *this;
    *this = {{}, row_max, 0};
#pragma unroll
    for (const Partial &other : others) row_max = fmaxf(row_max, other.row_max);
    add_lesser(before);
#pragma unroll
    for (const Partial &other : others) add_lesser(other);
  }

  __device__ __forceinline__ void add_lesser(const Partial &other) {
    const float weight = exp2_of(other.row_max - row_max);
    total = fmaf(other.total, weight, total);
    add_sums(other.sums, weight);
  }

  __device__ __forceinline__ void add_sums(float4 other, float weight) {
    sums = {fmaf(other.x, weight, sums.x), fmaf(other.y, weight, sums.y),
            fmaf(other.z, weight, sums.z), fmaf(other.w, weight, sums.w)};
  }
};

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_SOFTMAX_CUH
