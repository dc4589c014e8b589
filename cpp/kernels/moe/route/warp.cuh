// How a warp routes a token. Each lane keeps the keys of a few neighbouring experts in registers,
// and a choice takes two warp reductions: the greatest key, and the lowest id that has it. Lane j
// then works out the weight of choice j.
#ifndef CPP_KERNELS_MOE_ROUTE_WARP_CUH
#define CPP_KERNELS_MOE_ROUTE_WARP_CUH

#include "cpp/kernels/common/device/ptx/l2.cuh"
#include "cpp/kernels/common/device/rows.cuh"
#include "cpp/kernels/common/device/shared.cuh"
#include "cpp/kernels/moe/route/steps.h"

namespace nbk::route {

__device__ __forceinline__ void prefetch_inputs(const nbk_route_plan &plan, int64_t token,
                                                int owned) {
  const int first = min(lane_index() * owned, plan.experts - 1);
  prefetch(nbk_address_in(&plan.logits, token, first));
  if (plan.selection_bias.data) prefetch(nbk_address_in(&plan.selection_bias, 0, first));
  if (plan.expert_scales.data) prefetch(nbk_address_in(&plan.expert_scales, 0, first));
}

// One lane's view of a token. A pass that is not live touches no global memory.
struct Token {
  int64_t index;
  bool is_live;
  bool has_nan;
  bool has_bad_id;
  float peak;
  float divisor;  // Of a softmax over the row, or else 1.
};

// A lane's experts. Those past the last are -infinity. `kIsWhole` promises nbk_has_whole_packets.
template <int kOwned, bool kIsWhole = false>
__device__ __forceinline__ Floats<kOwned> read_tamed(const nbk_route_plan &plan,
                                                     const nbk_rows &rows, int64_t row,
                                                     Token &token) {
  const int first = lane_index() * kOwned;
  const int count = plan.experts - first;
  Floats<kOwned> values = {};
  if constexpr (kIsWhole) {
    // Outside the branch, so that a dry run fetches this code and these arguments too.
    const uint8_t *row_start = nbk_address_in(&rows, row, 0);
    const int offset = pin_register(first * static_cast<int>(rows.column_bytes));
    const nbk_dtype dtype = pin_register(rows.dtype);
    if (token.is_live && count > 0) values = read_packet<kOwned>(row_start + offset, dtype);
  } else if (token.is_live && count > 0) {
    values = read_floats<kOwned>(rows, nbk_address_in(&rows, row, first), count);
  }
#pragma unroll
  for (int i = 0; i < kOwned; ++i) {
    token.has_nan |= isnan(values.of[i]);
    values.of[i] = (kIsWhole ? 0 : i) < count ? nbk_tamed(values.of[i]) : -INFINITY;
  }
  return values;
}

template <int kCount>
__device__ __forceinline__ float warp_peak(const Floats<kCount> &logits) {
  float peak = logits.of[0];
#pragma unroll
  for (int i = 1; i < kCount; ++i) peak = fmaxf(peak, logits.of[i]);
  return nbk_logit_of(__reduce_max_sync(~0U, nbk_key_of(peak)));
}

template <int kCount>
__device__ __forceinline__ Floats<kCount> scores_of(nbk_route_score score, Floats<kCount> logits,
                                                    float peak) {
#pragma unroll
  for (float &value : logits.of) value = nbk_route_score_of(score, value, peak);
  return logits;
}

template <int kCount>
__device__ __forceinline__ float warp_divisor(const Floats<kCount> &scores) {
  float sum = 0;
#pragma unroll
  for (const float score : scores.of) sum += score;
  return nbk_route_divisor(warp_sum(sum));
}

// Sets the token's peak and divisor.
template <int kOwned>
__device__ __forceinline__ void measure_row(const nbk_route_plan &plan,
                                            const Floats<kOwned> &logits, Token &token) {
  token.peak = warp_peak(logits);
  if (__builtin_expect(nbk_needs_row_sum(&plan), 0))
    token.divisor = warp_divisor(scores_of(NBK_ROUTE_SOFTMAX, logits, token.peak));
}

// What a lane's experts bring to the choice. `merits` starts as their biases.
template <int kOwned>
__device__ __forceinline__ Floats<kOwned> merits_of(nbk_route_score score,
                                                    const Floats<kOwned> &logits,
                                                    Floats<kOwned> merits, const Token &token) {
  const Floats<kOwned> scores = scores_of(score, logits, token.peak);
  const float reciprocal = 1 / token.divisor;
#pragma unroll
  for (int i = 0; i < kOwned; ++i) {
    const float merit = fmaf(scores.of[i], reciprocal, merits.of[i]);
    merits.of[i] = logits.of[i] == -INFINITY ? -INFINITY : merit;
  }
  return merits;
}

// Places past the last expert tie with masked experts at best, and have higher ids.
template <int kOwned>
__device__ __forceinline__ void find_keys(const Floats<kOwned> &values, uint32_t (&keys)[kOwned]) {
#pragma unroll
  for (int i = 0; i < kOwned; ++i) keys[i] = nbk_key_of(values.of[i]);
}

// The id of the warp's greatest key, which is then cleared.
template <int kOwned>
__device__ __forceinline__ int take_best(uint32_t (&keys)[kOwned]) {
  const int first = lane_index() * kOwned;
  uint32_t own = keys[0];
#pragma unroll
  for (int i = 1; i < kOwned; ++i) own = max(own, keys[i]);
  const uint32_t best = __reduce_max_sync(~0U, own);
  int place = kOwned - 1;
#pragma unroll
  for (int i = kOwned - 2; i >= 0; --i) place = keys[i] == own ? i : place;
  const int id = __reduce_min_sync(~0U, own == best ? first + place : INT32_MAX);
#pragma unroll
  for (int i = 0; i < kOwned; ++i) keys[i] = id == first + i ? uint32_t{NBK_NO_KEY} : keys[i];
  return id;
}

// Gives lane j the id of choice j, for the first `choices`. All lanes get the last as the result.
template <int kOwned, int kSlots>
__device__ __forceinline__ int take_ids(uint32_t (&keys)[kOwned], int choices, int (&ids)[kSlots]) {
  int id = -1;
#pragma unroll 1
  for (int choice = 0; choice < choices; ++choice) {
    id = take_best(keys);
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot)
      ids[slot] = choice == slot * kWarp + lane_index() ? id : ids[slot];
  }
  return id;
}

template <int kSlots>
__device__ __forceinline__ void write_ids(const nbk_route_plan &plan, const Token &token,
                                          const int (&ids)[kSlots]) {
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
    if (!token.is_live || ids[slot] < 0) continue;
    uint8_t *address = nbk_address_in(&plan.ids, token.index, slot * kWarp + lane_index());
    if (plan.ids.has_packets && plan.ids.dtype == NBK_I32) {
      *reinterpret_cast<int32_t *>(address) = ids[slot];
    } else {
      write_element(address, 0, nbk_id_bits(&plan), static_cast<uint64_t>(ids[slot]));
    }
  }
}

// Returns whether the token's weights are to be NaN.
__device__ __forceinline__ bool report_faults(const nbk_route_plan &plan, const Token &token) {
  const bool is_masked = token.peak == -INFINITY;
  if (__builtin_expect(!__any_sync(~0U, token.has_nan || token.has_bad_id || is_masked), 1))
    return false;
  if (token.has_nan) nbk_report_fault(plan.faults, NBK_NAN_LOGIT);
  if (token.has_bad_id) nbk_report_fault(plan.faults, NBK_BAD_EXPERT);
  if (is_masked && lane_index() == 0) nbk_report_fault(plan.faults, NBK_NO_LOGIT);
  return plan.faults.poisons;
}

__device__ __forceinline__ float read_one(const nbk_rows &rows, int64_t row, int column) {
  return read_floats<1>(rows, nbk_address_in(&rows, row, column), 1).of[0];
}

// Before they are rounded. It reports the token's faults.
template <int kSlots>
__device__ __forceinline__ Floats<kSlots> weights_of(const nbk_route_plan &plan, const Token &token,
                                                     const int (&ids)[kSlots]) {
  Floats<kSlots> logits;
  Floats<kSlots> factors;
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
    const bool is_expert = token.is_live && ids[slot] >= 0;
    // L1 still has the row, which is quicker than picking from other lanes' registers.
    logits.of[slot] =
        is_expert ? nbk_tamed(read_one(plan.logits, token.index, ids[slot])) : -INFINITY;
    factors.of[slot] = 1;
    if (__builtin_expect(is_expert && plan.expert_scales.data, 0))
      factors.of[slot] = read_one(plan.expert_scales, 0, ids[slot]);
  }
  const float scale = report_faults(plan, token) ? NAN : plan.scale;
  const Floats<kSlots> scores =
      scores_of(plan.score, logits, plan.renormalises ? warp_peak(logits) : token.peak);
  const float divisor = plan.renormalises ? warp_divisor(scores) : token.divisor;
  Floats<kSlots> weights;
  // An idle lane's score is 0, which would send the whole warp down a division's slow path.
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot)
    weights.of[slot] = __fdividef(scores.of[slot], divisor) * scale * factors.of[slot];
  return weights;
}

template <int kSlots>
__device__ __forceinline__ void write_weights(const nbk_route_plan &plan, const Token &token,
                                              const Floats<kSlots> &weights) {
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
    const int choice = slot * kWarp + lane_index();
    if (!token.is_live || choice >= plan.choices) continue;
    write_floats<1>(plan.weights, nbk_address_in(&plan.weights, token.index, choice), 1,
                    {weights.of[slot]}, NBK_OVERFLOW_NONFINITE);
  }
}

}  // namespace nbk::route

#endif  // CPP_KERNELS_MOE_ROUTE_WARP_CUH
