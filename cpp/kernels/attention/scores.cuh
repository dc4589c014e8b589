// A warp's scores of 16 rows, on their way from dot products to the weights of V. They lie as the
// accumulators of mma_m16n8k16: a lane has rows lane / 4 and 8 further on, which are its two
// halves.
#ifndef CPP_KERNELS_ATTENTION_SCORES_CUH
#define CPP_KERNELS_ATTENTION_SCORES_CUH

#include <nibkern/types/words.h>

#include "cpp/kernels/attention/softmax.cuh"
#include "cpp/kernels/attention/work_tile.cuh"

namespace nbk::attention {

// The index of a half's value number i, in any accumulators.
__host__ __device__ constexpr int in_half(int half, int i) { return i / 2 * 4 + half * 2 + i % 2; }

// For a whole warp: word i of a quad's lane j changes places with word j of its lane i.
__device__ __forceinline__ void transpose_quad(uint32_t (&words)[4]) {
#pragma unroll
  for (int apart = 1; apart <= 2; apart *= 2) {
    const bool is_upper = lane_index() & apart;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i & apart) continue;
      const uint32_t got = __shfl_xor_sync(~0U, is_upper ? words[i] : words[i + apart], apart);
      words[i] = is_upper ? got : words[i];
      words[i + apart] = is_upper ? words[i + apart] : got;
    }
  }
}

// A bit for each of the 32 tokens from `first` that is in this range.
__device__ __forceinline__ uint32_t seen_between(int begin, int end, int first) {
  const auto before = [&](int token) {
    return __funnelshift_lc(~0U, 0, max(token, first) - first);
  };
  return before(end) & ~before(begin);
}

// The mask's bits for 32 new tokens from number `first`, which may be negative.
__device__ __forceinline__ uint32_t mask_bits(const nbk_attention_plan &plan, int token,
                                              int first) {
  uint64_t bits = 0;
#pragma unroll 1
  for (int index = (first >> 5) + 1; index >= first >> 5; --index) {
    bits <<= 32;
    if (index < 0 || index >= plan.mask_words) continue;
    bits |= nbk_load_word(plan.mask.part.data,
                          nbk_row_start(&plan.mask, 0, 0, token) + index * plan.mask.part.step);
  }
  return static_cast<uint32_t>(bits >> (first & 31));
}

// Which of the tokens from `first` one row sees.
template <int kTokens>
struct Seen {
  static constexpr int kWords = (kTokens + 31) / 32;

  uint32_t words[kWords];

  __device__ __forceinline__ static Seen of(const Params &params, const WorkTile &work, Row row,
                                            int first) {
    const nbk_attention_plan &plan = params.plan;
    const int begin = nbk_sliding_window_start(&plan, row.position);
    Seen seen;
#pragma unroll
    for (int i = 0; i < kWords; ++i)
      seen.words[i] =
          seen_between(begin, seen_end(plan, row.position, work.length), first + 32 * i);
    if (!plan.mask_words) return seen;
#pragma unroll 1
    for (int at = first; at < first + kTokens; at += 32) {
      const uint32_t masked =
          seen_between(max(begin, work.position), mask_end(plan, work.position, work.length), at);
      const uint32_t word =
          (seen.words[0] & ~masked) | (mask_bits(plan, row.token, at - work.position) & masked);
      // Registers have no run-time index, so the words go round.
#pragma unroll
      for (int i = 0; i < kWords; ++i) seen.words[i] = i + 1 < kWords ? seen.words[i + 1] : word;
    }
    return seen;
  }

  // Leaves out tokens whose page is missing, and returns whether the row saw any.
  __device__ __forceinline__ bool drop(const uint32_t (&missing)[kWords]) {
    uint32_t met = 0;
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      met |= words[i] & missing[i];
      words[i] &= ~missing[i];
    }
    return met;
  }

  // Keeps the halves of a pair of V that the row sees, for a lane's tokens in the eight from here.
  __device__ __forceinline__ uint32_t pair_mask(int token) const {
    const uint32_t two = words[0] >> (token + lane_index() % 4 * 2);
    return (two & 1) * 0xFFFFU + (two & 2) * 0x7FFF8000U;
  }

  // Of the lane's value number i.
  __device__ __forceinline__ bool operator[](int i) const {
    return (words[i / 8] >> (lane_index() % 4 * 2)) & (1U << (i % 8 / 2 * 8 + i % 2));
  }
};

// `half` is a constant in every function. `factors` is the address of the tokens' factors.
template <int kTokens>
struct Scores {
  static constexpr int kEach = kTokens / 4;  // Of a lane's half.

  float of[2 * kEach];

  __device__ __forceinline__ float &at(int half, int i) { return of[in_half(half, i)]; }

  __device__ __forceinline__ static float factor(uint32_t factors, int i) {
    const float2 pair = shared<float2>(factors + (i / 2 * 8 + lane_index() % 4 * 2) * 4);
    return i % 2 ? pair.y : pair.x;
  }

  // The exponent of the largest factor that a row sees.
  __device__ __forceinline__ static int top_of(const Seen<kTokens> &seen, uint32_t factors) {
    int top = 0;
#pragma unroll
    for (int i = 0; i < kEach; ++i) top = max(top, seen[i] ? exponent_of(factor(factors, i)) : 0);
    top = max(top, __shfl_xor_sync(~0U, top, 1));
    return max(top, __shfl_xor_sync(~0U, top, 2));
  }

  __device__ __forceinline__ void scale(int half, float of_row) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) at(half, i) = __fmul_rn(at(half, i), of_row);
  }

  __device__ __forceinline__ void scale(int half, float of_row, uint32_t factors) {
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      at(half, i) = __fmul_rn(at(half, i), __fmul_rn(factor(factors, i), of_row));
  }

  __device__ __forceinline__ void cap(int half, const Params &params) {
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      at(half, i) = __fmul_rn(tanhf(__fmul_rn(at(half, i), params.inverse_cap)), params.cap);
  }

  __device__ __forceinline__ void add_slope(int half, const Params &params, Row row, int first) {
    const float slope = __fmul_rn(nbk_head_value(&params.plan.slopes, row.head), kLog2E);
    const int distance = first + lane_index() % 4 * 2 - row.position;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int own = distance + i / 2 * 8 + i % 2;
      at(half, i) = __fmaf_rn(slope, static_cast<float>(own), at(half, i));
    }
  }

  // Sets the values of unseen tokens, whatever they held.
  __device__ __forceinline__ void hide(int half, const Seen<kTokens> &seen, float value) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) at(half, i) = seen[i] ? at(half, i) : value;
  }

  __device__ __forceinline__ void mask(int half, const Params &params, Seen<kTokens> seen,
                                       const uint32_t (&missing)[Seen<kTokens>::kWords]) {
    const bool is_lost = seen.drop(missing);
    hide(half, seen, -INFINITY);
    if (is_lost && params.plan.table.faults.poisons) at(half, 0) = NAN;
  }

  // Hides all but the first `count` tokens.
  __device__ __forceinline__ void mask_from(int half, int count) {
    count -= lane_index() % 4 * 2;
#pragma unroll
    for (int i = 0; i < kEach; ++i)
      at(half, i) = i / 2 * 8 + i % 2 < count ? at(half, i) : -INFINITY;
  }

  __device__ __forceinline__ float row_max(int half) {
    float largest[] = {at(half, 0), at(half, 1)};
#pragma unroll
    for (int i = 2; i < kEach; ++i) largest[i % 2] = fmaxf(largest[i % 2], at(half, i));
    return quad_max(fmaxf(largest[0], largest[1]));
  }

  // Turns the scores of 16 tokens into probabilities, and returns this lane's sum of them.
  __device__ __forceinline__ float exponentiate(int half, const OnlineSoftmax &softmax, int step) {
    const int first = 4 * step;
#pragma unroll
    for (int i = first; i < first + 4; ++i) at(half, i) = softmax.probability(at(half, i));
    return __fadd_rn(__fadd_rn(at(half, first), at(half, first + 1)),
                     __fadd_rn(at(half, first + 2), at(half, first + 3)));
  }

  // Value 2 * pair and the next, as the tensor cores take them.
  template <nbk_dtype kHalf>
  __device__ __forceinline__ uint32_t weights(int half, int pair) {
    return nbk_encode_pair(nbk_format_of(kHalf), at(half, 2 * pair), at(half, 2 * pair + 1),
                           NBK_OVERFLOW_NONFINITE);
  }
};

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_SCORES_CUH
