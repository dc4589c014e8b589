// Sums of exponentials, kept relative to their largest score, and the results that they end in.
#ifndef CPP_KERNELS_ATTENTION_SOFTMAX_CUH
#define CPP_KERNELS_ATTENTION_SOFTMAX_CUH

#include <nibkern/types/words.h>

#include "cpp/kernels/attention/job.cuh"

namespace nbk::attention {

// The largest of no scores. It is finite so that a masked score of -infinity gives 0, not NaN.
constexpr float kNoScore = -FLT_MAX;

// As a sink, it makes all of a row's results NaN.
constexpr float kPoison = NAN;

// 1 for 0.
__device__ __forceinline__ float exp2_of(float value) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// Four neighbouring elements of a row, over some of its tokens.
struct Partial {
  float4 sums = {};
  float largest = kNoScore;
  float total = 0;

  template <int kCount>
  __device__ __forceinline__ void add(const Partial (&others)[kCount]) {
    const Partial before = *this;
    *this = {{}, largest, 0};
#pragma unroll
    for (const Partial &other : others) largest = fmaxf(largest, other.largest);
    add_lesser(before);
#pragma unroll
    for (const Partial &other : others) add_lesser(other);
  }

  __device__ __forceinline__ void add_lesser(const Partial &other) {
    const float weight = exp2_of(other.largest - largest);
    total = fmaf(other.total, weight, total);
    add_sums(other.sums, weight);
  }

  __device__ __forceinline__ void add_sums(float4 other, float weight) {
    sums = {fmaf(other.x, weight, sums.x), fmaf(other.y, weight, sums.y),
            fmaf(other.z, weight, sums.z), fmaf(other.w, weight, sums.w)};
  }
};

static __device__ __noinline__ void scatter_quad(uint8_t *to, int64_t step, int bytes,
                                                 uint4 words) {
#pragma unroll 1
  for (int i = 0; i < 4 * bytes; ++i) {
    const uint32_t pair[2] = {i < 8 ? words.x : words.z, i < 8 ? words.y : words.w};
    to[(bytes == 2 ? i / 2 : i / 4) * step * bytes + (i & (bytes - 1))] =
        static_cast<uint8_t>(__byte_perm(pair[0], pair[1], i % 8));
  }
}

// Rounding the probabilities can take the mean of finite values just past the largest one.
template <nbk_dtype kHalf>
__device__ __forceinline__ uint4 narrow_quad(float (&values)[4]) {
  constexpr float kLargest = kHalf == NBK_F16 ? 65504.0F : 0x1.FEp127F;
  uint32_t words[2];
#pragma unroll
  for (float &value : values) {
    if (fabsf(value) > kLargest && fabsf(value) <= FLT_MAX) value = copysignf(kLargest, value);
  }
  nbk_pack(kHalf, words, values, 4, NBK_OVERFLOW_NONFINITE);
  return {words[0], words[1], 0, 0};
}

// In base 2, or -infinity for none.
__device__ __forceinline__ float sink_of(const Job &job, int head) {
  return job.plan.sinks.part.data ? __fmul_rn(nbk_head_value(&job.plan.sinks, head), kLog2E)
                                  : -INFINITY;
}

// `row` covers all of its tokens. The lane with column 0 also writes the log-sum-exp.
__device__ __forceinline__ void write_result(const Job &job, int token, int head, int column,
                                             Partial row, float sink, bool is_live = true) {
  const nbk_strided &out = job.plan.out;
  const Partial sinks[] = {{{}, sink, 1}};
  row.add(sinks);
  const float share = row.total == 0 ? 0 : __frcp_rn(row.total);
  float values[] = {row.sums.x * share, row.sums.y * share, row.sums.z * share, row.sums.w * share};
  uint4 words;
  __builtin_memcpy(&words, values, sizeof words);
  if (out.part.format.dtype == NBK_BF16) words = narrow_quad<NBK_BF16>(values);
  if (out.part.format.dtype == NBK_F16) words = narrow_quad<NBK_F16>(values);
  const int bytes = out.part.format.bits / 8;
  uint8_t *to =
      out.part.data + (nbk_row_start(&out, 0, token, head) + column * out.part.step) * bytes;
  if (!is_live) return;
  if (!job.has_aligned_out) {
    scatter_quad(to, out.part.step, bytes, words);
  } else if (bytes == 2) {
    *reinterpret_cast<uint2 *>(to) = {words.x, words.y};
  } else {
    *reinterpret_cast<uint4 *>(to) = words;
  }
  const nbk_strided &lse = job.plan.lse;
  if (column != 0 || !lse.part.data) return;
  const float logarithm = (row.largest + log2f(row.total)) * (job.plan.is_base_2 ? 1 : 1 / kLog2E);
  const int64_t position = nbk_row_start(&lse, 0, 0, token) + head * lse.part.step;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    lse.part.data[position * 4 + i] = static_cast<uint8_t>(nbk_f32_bits(logarithm) >> i * 8);
}

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_SOFTMAX_CUH
