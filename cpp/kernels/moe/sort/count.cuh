// A stable counting sort of the pairs by expert. Every block counts all of them, so no block waits
// for another, and the lanes that have one expert find each other by match.any, not by atomics.
#ifndef CPP_KERNELS_MOE_SORT_COUNT_CUH
#define CPP_KERNELS_MOE_SORT_COUNT_CUH

#include "cpp/kernels/moe/pair.cuh"
#include "cpp/kernels/moe/sort/params.cuh"

namespace nbk::moe::sort {

__device__ __forceinline__ Pair pair_at(const Params &params, uint32_t index) {
  const auto choice = static_cast<int>(params.per_token.split(index));
  return {params.plan, index, choice};
}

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
      ids[i] = index_of(i) < params.pairs ? pair_at(params, index_of(i)).id() : 0;
#pragma unroll
    for (int i = 0; i < kTogether; ++i) {
      const int index = index_of(i);
      const int expert = index < params.pairs ? pair_at(params, index).expert(ids[i]) : NBK_SKIPPED;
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
    const uint32_t through = warp_inclusive_scan(own);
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
      term.weight = first == 0 ? first_weight : pair_at(params, own.first_pair + place).weight();
      if ((plan.up.has_table || plan.down.has_table) &&
          (has_other_table(plan.up, expert) || has_other_table(plan.down, expert))) {
        nbk_report_fault(plan.faults, NBK_BAD_TABLE);
        term.weight = NAN;
      }
    } else {
      term.weight = skipped_weight(plan, expert);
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
