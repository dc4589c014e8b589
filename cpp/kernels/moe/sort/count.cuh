// A stable counting sort of the pairs by expert. Every block counts all of them, so no block waits
// for another, and the lanes that have one expert find each other by match.any, not by atomics.
#ifndef CPP_KERNELS_MOE_SORT_COUNT_CUH
#define CPP_KERNELS_MOE_SORT_COUNT_CUH

#include "cpp/kernels/common/device/rows.cuh"
#include "cpp/kernels/moe/sort/params.cuh"

namespace nbk::moe::sort {

constexpr int kBadId = -2;

// A token's choice, or a shared expert after those.
class Pair {
 public:
  __device__ __forceinline__ Pair(const Params &params, uint32_t index)
      : plan_(params.plan),
        token_(index),
        choice_(static_cast<int>(params.per_token.split(token_))) {}

  // Apart from `expert`, so that several loads can be in flight.
  __device__ __forceinline__ int64_t id() const {
    if (choice_ >= plan_.choices) return 0;
    const uint8_t *address = nbk_address_in(&plan_.ids, token_, choice_);
    if (plan_.ids.dtype == NBK_I32 && is_natural(address, 32))
      return *reinterpret_cast<const int32_t *>(address);
    return read_any_id(address, plan_.ids.dtype);
  }

  // In the stacks, or NBK_SKIPPED or kBadId.
  __device__ __forceinline__ int expert(int64_t id) const {
    if (choice_ >= plan_.choices) return plan_.routed + choice_ - plan_.choices;
    if (id >= plan_.all_experts) return kBadId;
    const bool is_held = id >= plan_.first_expert && id - plan_.first_expert < plan_.routed;
    return is_held ? static_cast<int>(id) - plan_.first_expert : NBK_SKIPPED;
  }

  __device__ __forceinline__ float weight() const {
    const bool is_shared = choice_ >= plan_.choices;
    const nbk_rows &rows = is_shared ? plan_.shared_gate : plan_.weights;
    if (!rows.data) return 1;
    const float value = read_float(
        is_shared ? nbk_address_in(&rows, 0, token_) : nbk_address_in(&rows, token_, choice_),
        rows.dtype);
    return is_shared ? sigmoid(value) : value;
  }

 private:
  __device__ __noinline__ static int64_t read_any_id(const uint8_t *address, nbk_dtype dtype) {
    const uint64_t bits = read_element(address, 0, dtype == NBK_I32 ? 32 : 64);
    return dtype == NBK_I32 ? static_cast<int32_t>(bits) : static_cast<int64_t>(bits);
  }
  __device__ __noinline__ static float sigmoid(float value) { return 1 / (1 + expf(-value)); }

  const nbk_moe_plan &plan_;
  uint32_t token_;
  int choice_;
};

__device__ __forceinline__ bool is_first_of(uint32_t lanes) {
  return lane_index() == __ffs(static_cast<int>(lanes)) - 1;
}

// For each counting warp. It also notes the experts of the block's own pairs.
template <int kTogether>
__device__ __forceinline__ void count_pairs(const Params &params, const OwnTokens &own, int warp) {
  const int stride = params.counting_warps * kWarp;
#pragma unroll 1
  for (int base = warp * kWarp; base < params.pairs; base += kTogether * stride) {
    const auto index_of = [&](int i) { return base + i * stride + lane_index(); };
    int64_t ids[kTogether];
#pragma unroll
    for (int i = 0; i < kTogether; ++i)
      ids[i] = index_of(i) < params.pairs ? Pair(params, index_of(i)).id() : 0;
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      const int index = index_of(i);
      const int expert = index < params.pairs ? Pair(params, index).expert(ids[i]) : NBK_SKIPPED;
      const int place = index - own.first_pair;
      if (place >= 0 && place < own.pairs) word(params.at.experts, place) = expert;
      const uint32_t same = __match_any_sync(~0U, expert);
      const uint32_t earlier = __ballot_sync(~0U, place < 0);
      if (expert >= 0 && is_first_of(same))
        word(params.at.counts, warp * params.experts + expert) +=
            Counts::of(__popc(same), __popc(same & earlier));
      __syncwarp();
    }
  }
}

__device__ __forceinline__ uint32_t inclusive_scan(uint32_t value) {
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const uint32_t before = __shfl_up_sync(~0U, value, distance);
    if (lane_index() >= distance) value += before;
  }
  return value;
}

// For the whole block, which then needs a __syncthreads: where each expert's rows start.
__device__ __forceinline__ void find_starts(const Params &params) {
  const int unit = params.config.has_wgmma ? NBK_SWIZZLE_ROWS : 1;
  const int own_warp = warp_index();
  uint32_t carried = 0;
#pragma unroll 1
  for (int first = 0; first <= params.experts; first += kThreads) {
    const int expert = first + static_cast<int>(threadIdx.x);
    int tokens = 0;
    int earlier = 0;
#pragma unroll 4
    for (int warp = 0; warp < params.counting_warps && expert < params.experts; ++warp) {
      const uint32_t counts = word(params.at.counts, warp * params.experts + expert);
      tokens += Counts::low(counts);
      earlier += Counts::high(counts);
    }
    uint32_t token_blocks = tokens + params.config.tile_tokens - 1;
    params.tile_tokens.split(token_blocks);
    const uint32_t own = Extents::of(tokens + unit - 1 & -unit, token_blocks);
    const uint32_t through = inclusive_scan(own);
    if (first > 0) __syncthreads();
    if (lane_index() == kWarp - 1) word(params.at.warp_totals, own_warp) = through;
    __syncthreads();
    const uint32_t total = lane_index() < kWarps ? word(params.at.warp_totals, lane_index()) : 0;
    const uint32_t start =
        carried + __reduce_add_sync(~0U, lane_index() < own_warp ? total : 0) + through - own;
    carried += __reduce_add_sync(~0U, total);
    if (expert <= params.experts) word(params.at.starts, expert) = start;
    if (expert >= params.experts) continue;
    word(params.at.tokens, expert) = tokens;
    word(params.at.cursors, expert) = Extents::low(start) + earlier;
  }
}

// The kernels keep the first matrix's table in shared memory.
static __device__ __noinline__ bool has_other_table(const nbk_gpu_stack &stack, int expert) {
  const auto table = [&](int which, int half) {
    return reinterpret_cast<const uint32_t *>(nbk_expert_header(&stack, which, half) +
                                              stack.header.table);
  };
  bool differs = false;
#pragma unroll 4
  for (int code = 0; stack.has_table && code < 1 << nbk_dtype_bits(stack.layout.codes); ++code)
    differs |= (table(expert, 0)[code] != table(0, 0)[code]) |
               (table(expert, 1)[code] != table(0, 0)[code]);
  return differs;
}

// For one warp: gives the block's pairs their rows. `first_weight` is that of pair lane_index().
__device__ __forceinline__ void place_pairs(const Params &params, const OwnTokens &own,
                                            float first_weight) {
  const nbk_moe_plan &plan = params.plan;
#pragma unroll 1
  for (int first = 0; first < own.pairs; first += kWarp) {
    const int place = first + lane_index();
    const bool exists = place < own.pairs;
    const int expert = exists ? static_cast<int>(word(params.at.experts, place)) : NBK_SKIPPED;
    const uint32_t same = __match_any_sync(~0U, expert);
    nbk_term term = {NBK_SKIPPED, 0, expert};
    if (expert >= 0) {
      term.row = static_cast<int>(word(params.at.cursors, expert)) +
                 __popc(same & (1U << lane_index()) - 1);
      term.weight = first == 0 ? first_weight : Pair(params, own.first_pair + place).weight();
      if ((plan.up.has_table || plan.down.has_table) &&
          (has_other_table(plan.up, expert) || has_other_table(plan.down, expert))) {
        nbk_report_fault(plan.faults, NBK_BAD_TABLE);
        term.weight = NAN;
      }
    } else if (expert == kBadId) {
      nbk_report_fault(plan.faults, NBK_BAD_EXPERT);
      if (plan.faults.poisons) term.weight = NAN;
    }
    __syncwarp();
    if (expert >= 0 && is_first_of(same)) word(params.at.cursors, expert) += __popc(same);
    __syncwarp();
    if (!exists) continue;
    word(params.at.rows, place) = term.row;
    params.config.terms[own.first_pair + place] = term;
  }
}

}  // namespace nbk::moe::sort

#endif  // CPP_KERNELS_MOE_SORT_COUNT_CUH
