// The epilogue: writes a row's result, or its partial if the request has several KV splits.
#ifndef CPP_KERNELS_ATTENTION_EPILOGUE_CUH
#define CPP_KERNELS_ATTENTION_EPILOGUE_CUH

#include <nibkern/types/words.h>
#include "cpp/kernels/attention/softmax.cuh"
#include "cpp/kernels/attention/tile_scheduler.cuh"

namespace nbk::attention {

// As a sink, it makes all of a row's results NaN.
constexpr float kPoison = NAN;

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
__device__ __forceinline__ float sink_of(const Params &params, int head) {
  return params.plan.sinks.part.data ? __fmul_rn(nbk_head_value(&params.plan.sinks, head), kLog2E)
                                     : -INFINITY;
}

// `row` covers all of its tokens. The lane with column 0 also writes the log-sum-exp.
__device__ __forceinline__ void write_result(const Params &params, int token, int head, int column,
                                             Partial row, float sink, bool is_live = true) {
  const nbk_strided &out = params.plan.out;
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
  if (!params.has_aligned_out) {
    scatter_quad(to, out.part.step, bytes, words);
  } else if (bytes == 2) {
    *reinterpret_cast<uint2 *>(to) = {words.x, words.y};
  } else {
    *reinterpret_cast<uint4 *>(to) = words;
  }
  const nbk_strided &lse = params.plan.lse;
  if (column != 0 || !lse.part.data) return;
  const float logarithm =
      (row.row_max + log2f(row.total)) * (params.plan.is_base_2 ? 1 : 1 / kLog2E);
  const int64_t position = nbk_row_start(&lse, 0, 0, token) + head * lse.part.step;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    lse.part.data[position * 4 + i] = static_cast<uint8_t>(nbk_f32_bits(logarithm) >> i * 8);
}

// Four columns of row `index` of a work tile, over all of that tile's tokens.
__device__ __forceinline__ void write_work(const Params &params, const WorkTile &work, int index,
                                           int column, const Partial &whole) {
  if (work.partial < 0) {
    const Row row = Row::of(params, work, index);
    write_result(params, row.token, row.head, column, whole,
                 work.is_poisoned ? kPoison : sink_of(params, row.head));
    return;
  }
  const int64_t partial = work.partial + int64_t{index} * work.splits;
  // Sums that are not discarded leave L2 first: left to age there, they cost a large batch 3%.
  store_with_policy(params.partial_sums + partial * params.plan.v.head_size + column, whole.sums,
                    params.discards_partials ? evict_last() : evict_first());
  if (column == 0) params.partial_scales[partial] = {whole.row_max, whole.total};
}

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_EPILOGUE_CUH
