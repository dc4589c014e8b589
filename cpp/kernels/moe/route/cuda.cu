// A warp routes a token. Each lane keeps the keys of a few neighbouring experts in registers, and a
// choice takes two warp reductions: the greatest key, and the lowest id that has it. Lane j then
// works out the weight of choice j.
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/common/device/rows.cuh"
#include "cpp/kernels/common/device/shared.cuh"
#include "cpp/kernels/moe/route/steps.h"

namespace nbk::route {
namespace {

constexpr int kMostWarps = 4;

struct Params {
  nbk_route_plan plan;
  int64_t first_token;
  Divisor group_size;
};

// A warp's shared memory, if there are groups.
template <int kExperts>
struct GroupMemory {
  float merits[kExperts + kExperts / kWarp];  // Padded, so that groups of 32 start in other banks.
  uint32_t keys[kExperts];
  bool is_kept[kExperts];

  __device__ float &merit(int expert) { return merits[expert + expert / kWarp]; }
};

// One lane's view of a token. A pass that is not live touches no global memory.
struct Token {
  int64_t index;
  bool is_live;
  bool has_nan;
  bool has_bad_id;
  float peak;
  float divisor;  // Of a softmax over the row, or else 1.
};

// A lane's experts. Those past the last are -infinity.
template <int kOwned>
__device__ __forceinline__ Floats<kOwned> read_tamed(const nbk_route_plan &plan,
                                                     const nbk_rows &rows, int64_t row,
                                                     Token &token) {
  const int first = lane_index() * kOwned;
  const int count = plan.experts - first;
  Floats<kOwned> values = {};
  if (token.is_live && count > 0)
    values = read_floats<kOwned>(rows, nbk_address_in(&rows, row, first), count);
#pragma unroll
  for (int i = 0; i < kOwned; ++i) {
    token.has_nan |= isnan(values.of[i]);
    values.of[i] = i < count ? nbk_tamed(values.of[i]) : -INFINITY;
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

// What a lane's experts bring to the choice.
template <int kOwned>
__device__ __forceinline__ Floats<kOwned> merits_of(const nbk_route_plan &plan,
                                                    const Floats<kOwned> &logits, Token &token) {
  Floats<kOwned> merits = {};
  if (plan.selection_bias.data) merits = read_tamed<kOwned>(plan, plan.selection_bias, 0, token);
  const Floats<kOwned> scores = scores_of(plan.score, logits, token.peak);
  const float reciprocal = 1 / token.divisor;
#pragma unroll
  for (int i = 0; i < kOwned; ++i) {
    const float merit = fmaf(scores.of[i], reciprocal, merits.of[i]);
    merits.of[i] = logits.of[i] == -INFINITY ? -INFINITY : merit;
  }
  return merits;
}

// A group may lie across lanes in any way, so a lane scores whole groups from shared memory.
template <int kOwned>
__device__ __forceinline__ void drop_groups(const Params &params, const Floats<kOwned> &merits,
                                            uint32_t (&keys)[kOwned]) {
  using Memory = GroupMemory<kOwned * kWarp>;
  const nbk_route_plan &plan = params.plan;
  Memory &memory = shared<Memory>(shared_memory() + threadIdx.x / kWarp * sizeof(Memory));
  const int first = lane_index() * kOwned;
  const int size = static_cast<int>(params.group_size.value());
#pragma unroll
  for (int i = 0; i < kOwned; ++i) memory.merit(first + i) = merits.of[i];
  __syncwarp();
#pragma unroll 1
  for (int group = lane_index(); group < plan.groups; group += kWarp) {
    nbk_best_two best = {-INFINITY, -INFINITY};
#pragma unroll 8
    for (int i = 0; i < size; ++i) best = nbk_with_candidate(best, memory.merit(group * size + i));
    memory.keys[group] = nbk_group_key(&plan, best);
  }
  __syncwarp();
#pragma unroll 1
  for (int group = lane_index(); group < plan.groups; group += kWarp)
    memory.is_kept[group] = nbk_keeps_group(&plan, memory.keys, group);
  __syncwarp();
#pragma unroll
  for (int i = 0; i < kOwned; ++i) {
    auto group = static_cast<uint32_t>(min(first + i, plan.experts - 1));
    params.group_size.split(group);
    if (!memory.is_kept[group]) keys[i] = NBK_NO_KEY;
  }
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

template <int kOwned, int kSlots>
__device__ __forceinline__ void choose_ids(const Params &params, const Floats<kOwned> &logits,
                                           Token &token, int (&ids)[kSlots]) {
  const nbk_route_plan &plan = params.plan;
  Floats<kOwned> merits = logits;
  if (__builtin_expect(nbk_chooses_by_scores(&plan), 0)) merits = merits_of(plan, logits, token);
  // Places past the last expert tie with masked experts at best, and have higher ids.
  uint32_t keys[kOwned];
#pragma unroll
  for (int i = 0; i < kOwned; ++i)
    keys[i] = nbk_key_of(plan.selection_bias.data ? merits.of[i] : logits.of[i]);
  if (__builtin_expect(plan.groups > 0, 0)) drop_groups(params, merits, keys);
  const int choices = token.is_live ? plan.choices : 1;
#pragma unroll 1
  for (int choice = 0; choice < choices; ++choice) {
    const int id = take_best(keys);
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot)
      ids[slot] = choice == slot * kWarp + lane_index() ? id : ids[slot];
  }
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

template <int kSlots>
__device__ __forceinline__ void read_ids(const nbk_route_plan &plan, Token &token,
                                         int (&ids)[kSlots]) {
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
    const int choice = slot * kWarp + lane_index();
    if (!token.is_live || choice >= plan.choices) continue;
    const int64_t id = nbk_given_id(&plan, token.index, choice);
    token.has_bad_id |= id >= plan.experts;
    if (id >= 0 && id < plan.experts) ids[slot] = static_cast<int>(id);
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

template <int kSlots>
__device__ __forceinline__ void write_weights(const nbk_route_plan &plan, const Token &token,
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
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
    const int choice = slot * kWarp + lane_index();
    // An idle lane's score is 0, which would send the whole warp down a division's slow path.
    const Floats<1> weight = {__fdividef(scores.of[slot], divisor) * scale * factors.of[slot]};
    if (!token.is_live || choice >= plan.choices) continue;
    write_floats(plan.weights, nbk_address_in(&plan.weights, token.index, choice), 1, weight,
                 NBK_OVERFLOW_NONFINITE);
  }
}

// Most models' router, on the usual views. It has a kernel of its own, because for one token the
// jumps over the other options' code would take longer than the work.
bool is_plain(const nbk_route_plan &plan) {
  const auto is_aligned = [](const nbk_rows &rows) {
    const auto bits =
        reinterpret_cast<uintptr_t>(rows.data) | static_cast<uintptr_t>(rows.row_bytes);
    return rows.column_bytes == 4 && bits % 4 == 0;
  };
  return plan.score == NBK_ROUTE_SOFTMAX && plan.renormalises && !plan.selection_bias.data &&
         !plan.expert_scales.data && plan.groups == 0 && !plan.has_given_ids &&
         plan.logits.has_packets && plan.ids.dtype == NBK_I32 && is_aligned(plan.ids) &&
         plan.weights.dtype == NBK_F32 && is_aligned(plan.weights);
}

// Tells the compiler what is_plain found.
__device__ __forceinline__ void assume_plain(nbk_route_plan &plan) {
  plan.score = NBK_ROUTE_SOFTMAX;
  plan.renormalises = true;
  plan.selection_bias.data = plan.expert_scales.data = nullptr;
  plan.groups = 0;
  plan.sums_best_two = plan.has_given_ids = false;
  plan.ids.dtype = NBK_I32;
  plan.weights.dtype = NBK_F32;
  // The outputs are written in packets of one element.
  plan.logits.has_packets = plan.ids.has_packets = plan.weights.has_packets = true;
}

// A lane has kOwned experts, and kSlots choices.
template <int kOwned, int kSlots, bool kIsPlain>
__global__ void __launch_bounds__(kMostWarps *kWarp)
    route_tokens(const __grid_constant__ Params given) {
  Params params = given;
  if constexpr (kIsPlain) assume_plain(params.plan);
  const nbk_route_plan &plan = params.plan;
  allow_next_kernel();
  const int64_t index = params.first_token + int64_t{blockIdx.x} * kMostWarps + warp_index();
  if (index >= plan.tokens) return;
  const int first = min(lane_index() * kOwned, plan.experts - 1);
  prefetch(nbk_address_in(&plan.logits, index, first));
  if (plan.selection_bias.data) prefetch(nbk_address_in(&plan.selection_bias, 0, first));
  if (plan.expert_scales.data) prefetch(nbk_address_in(&plan.expert_scales, 0, first));

  warm_icache_and_run<kCanOverlap>(wait_for_earlier_kernels, [&](bool is_live) NBK_INLINE_LAMBDA {
    Token token = {index, is_live, false, false, 0, 1};
    const Floats<kOwned> logits = read_tamed<kOwned>(plan, plan.logits, index, token);
    token.peak = warp_peak(logits);
    if (__builtin_expect(nbk_needs_row_sum(&plan), 0))
      token.divisor = warp_divisor(scores_of(NBK_ROUTE_SOFTMAX, logits, token.peak));
    int ids[kSlots];
#pragma unroll
    for (int &id : ids) id = -1;
    if (__builtin_expect(plan.has_given_ids, 0)) {
      read_ids(plan, token, ids);
    } else {
      choose_ids(params, logits, token, ids);
    }
    write_weights(plan, token, ids);
  });
}

struct Config {
  Kernel<Params> kernels[2];  // By is_plain.
  int experts;
  int choices;
  int group_bytes;  // For each warp.
};

template <int kOwned, int kSlots = 1>
constexpr Config config_of() {
  return {{route_tokens<kOwned, kSlots, false>, route_tokens<kOwned, kSlots, true>},
          kOwned * kWarp,
          kSlots * kWarp,
          sizeof(GroupMemory<kOwned * kWarp>)};
}

// A call takes the first that is large enough.
constexpr Config kConfigs[] = {
    config_of<1>(), config_of<4>(), config_of<8>(), config_of<16>(),
    config_of<NBK_ROUTE_MOST_EXPERTS / kWarp, NBK_ROUTE_MOST_CHOICES / kWarp>()};

// Or the experts' kernel could not start a block beside this one, and that block would be late.
nbk_status load(nbk_queue queue, Kernel<Params> kernel) {
  nbk_resources resources;
  return find_resources(queue, kernel, NBK_FAVOUR_SHARED, &resources);
}

}  // namespace
}  // namespace nbk::route

nbk_status nbk_route_cuda(const nbk_route_plan *plan, const nbk_launch_context *context) {
  using namespace nbk;
  using namespace nbk::route;
  const Config *config = kConfigs;
  while (config->experts < plan->experts || config->choices < plan->choices) ++config;
  const int warps = static_cast<int>(nbk_min(plan->tokens, kMostWarps));
  const int shared_bytes = plan->groups > 0 ? warps * config->group_bytes : 0;
  const Divisor group_size(plan->experts / nbk_max(plan->groups, 1));
  const Kernel<Params> kernel = config->kernels[is_plain(*plan)];
  NBK_TRY(load(context->queue, kernel));
  constexpr int64_t kMostTokens = int64_t{INT32_MAX} * kMostWarps;
  for (int64_t done = 0; done < plan->tokens; done += kMostTokens) {
    const int64_t blocks = nbk_div_ceil(nbk_min(plan->tokens - done, kMostTokens), kMostWarps);
    NBK_TRY(launch(*context, kernel, blocks, warps * kWarp, Params{*plan, done, group_size},
                   shared_bytes));
  }
  return NBK_OK;
}

nbk_status nbk_route_cuda_load(nbk_queue queue) {
  for (const auto &config : nbk::route::kConfigs) {
    for (const auto kernel : config.kernels) NBK_TRY(nbk::route::load(queue, kernel));
  }
  return NBK_OK;
}
