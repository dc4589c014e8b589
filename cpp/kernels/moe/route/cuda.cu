// The routing's own kernel, in which a warp has a token.
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/moe/route/warp.cuh"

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

template <int kOwned, int kSlots>
__device__ __forceinline__ void choose_ids(const Params &params, const Floats<kOwned> &logits,
                                           Token &token, int (&ids)[kSlots]) {
  const nbk_route_plan &plan = params.plan;
  Floats<kOwned> merits = logits;
  if (__builtin_expect(nbk_chooses_by_scores(&plan), 0)) {
    Floats<kOwned> biases = {};
    if (plan.selection_bias.data) biases = read_tamed<kOwned>(plan, plan.selection_bias, 0, token);
    merits = merits_of(plan.score, logits, biases, token);
  }
  uint32_t keys[kOwned];
  find_keys(plan.selection_bias.data ? Floats<kOwned>{merits} : logits, keys);
  if (__builtin_expect(plan.groups > 0, 0)) drop_groups(params, merits, keys);
  take_ids(keys, token.is_live ? plan.choices : 1, ids);
  write_ids(plan, token, ids);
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
  prefetch_inputs(plan, index, kOwned);

  warm_icache_and_run<kCanOverlap>(wait_for_earlier_kernels, [&](bool is_live) NBK_INLINE_LAMBDA {
    Token token = {index, is_live, false, false, 0, 1};
    const Floats<kOwned> logits = read_tamed<kOwned>(plan, plan.logits, index, token);
    measure_row(plan, logits, token);
    int ids[kSlots];
#pragma unroll
    for (int &id : ids) id = -1;
    if (__builtin_expect(plan.has_given_ids, 0)) {
      read_ids(plan, token, ids);
    } else {
      choose_ids(params, logits, token, ids);
    }
    write_weights(plan, token, weights_of(plan, token, ids));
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
  const int places = nbk_owned_experts(plan->experts) * kWarp;
  while (config->experts < places || config->choices < plan->choices) ++config;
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
