// What a block has to do, and where its tokens are.
#ifndef CPP_KERNELS_ATTENTION_APPEND_ATTENTION_WORK_CUH
#define CPP_KERNELS_ATTENTION_APPEND_ATTENTION_WORK_CUH

#include "cpp/kernels/attention/append_attention/params.cuh"
#include "cpp/kernels/attention/kv_cache/append/steps.h"
#include "cpp/kernels/attention/work_tile.cuh"

namespace nbk::attention::fused {

// A cluster's rows. The block's number gives all of it, so it needs no registers.
struct Place {
  int rank;  // Of the block in its cluster.
  int request;
  int head;
  int group;
  int first_query_head;
  int rows;

  __device__ __forceinline__ static Place of(const Params &params) {
    uint32_t index = blockIdx.x >> params.cluster_shift;
    const auto rank = static_cast<int>(blockIdx.x - (index << params.cluster_shift));
    const auto group = static_cast<int>(params.groups.split(index));
    const auto head = static_cast<int>(params.heads.split(index));
    const int ratio = params.plan.gqa_ratio;
    return {rank,  static_cast<int>(index),      head,
            group, head * ratio + group * kRows, min(ratio - group * kRows, kRows)};
  }

  // Lanes past the last row stand for that one.
  __device__ __forceinline__ int query_head() const {
    return first_query_head + min(lane_index() / 4, rows - 1);
  }
};

// The tokens that the rows see.
struct Span {
  int begin;
  int end;
  bool is_bad;

  // As nbk_find_request. No length is allowed that the table cannot hold.
  __device__ __forceinline__ static Span of(const Params &params, int length) {
    const bool is_bad = static_cast<uint32_t>(length) > static_cast<uint32_t>(params.plan.longest);
    if (is_bad) nbk_report_fault(params.plan.table.faults, NBK_BAD_LENGTH);
    const int end = is_bad ? 0 : length;
    return {nbk_sliding_window_start(&params.plan, end - 1), end, is_bad};
  }
};

// The start of the segment that is `count` further on, or `position` for 0.
__device__ __forceinline__ int skip_segments(const Params &params, int position, int count) {
#pragma unroll 1
  for (; count > 0; --count) position = segment_end(params, position);
  return position;
}

// A block's segments: every `blocks`-th of the request's.
struct Deal {
  int first;     // Token of its next stage.
  int segments;  // Of the request, in this round and later ones. An empty request has one.
  int blocks;    // That have any.

  template <class Config>
  __device__ __forceinline__ static Deal of(const Params &params, const Span &span, int rank) {
    const nbk_attention_plan &plan = params.plan;
    const int last = max(span.end - 1, 0);
    const int start = span.begin & -Config::kStage;
    Deal deal = {max((span.begin & -kShortSegment) + rank * kShortSegment, start),
                 last / kShortSegment - span.begin / kShortSegment + 1, 0};
    if (__builtin_expect(last >= plan.short_segments_end, 0)) {
      deal.first = skip_segments(params, start, rank);
      deal.segments = nbk_segment_at(&plan, last) - nbk_segment_at(&plan, span.begin) + 1;
    }
    deal.blocks = min(deal.segments, 1 << params.cluster_shift);
    return deal;
  }
};

// Lane i has that of request i.
struct NewToken {
  int slot;  // Negative if it is not stored.
  int position;

  __device__ __forceinline__ static nbk_token load(const Params &params) {
    const int request = min(lane_index(), params.requests - 1);
    return {request,
            params.slots[request],
            {{params.positions.first ? params.positions[request] : int64_t{NBK_NO_POSITION}}}};
  }

  __device__ __forceinline__ static NewToken of(const Params &params, nbk_token token) {
    const bool lacks_position =
        params.positions.first &&
        static_cast<uint64_t>(token.position.of[0]) >= static_cast<uint32_t>(params.angle_rows);
    token = nbk_vet_token(token, lacks_position, params.capacity, &params.plan.table.faults);
    return {token.slot < 0 ? -1 : static_cast<int>(token.slot),
            static_cast<int>(token.position.of[0])};
  }
};

// What the table says of a position, unchecked.
struct Entry {
  int position;
  Slot slot;

  __device__ __forceinline__ static Entry at(const Params &params, const Place &place,
                                             int position) {
    auto number = static_cast<uint32_t>(position);
    Entry entry = {position, {-1, params.page_size.split(number)}};
    if (number < static_cast<uint32_t>(params.entries))
      entry.slot.page = load_global<int>(params.table.at(place.request) + size_t{4} * number);
    return entry;
  }
};

// A lane's token of a stage.
struct Token {
  static constexpr uint32_t kUnread = ~0U;
  static constexpr int kUnseen = -2;
  static constexpr int kMissing = -3;  // Its page.

  uint32_t offset;  // In both caches, or kUnread.
  int slot;         // Or one of the two above.

  // As nbk_find_page.
  __device__ __forceinline__ static Token of(const Params &params, const Place &place,
                                             const Span &span, Entry entry) {
    if (entry.position < span.begin || entry.position >= span.end) return {kUnread, kUnseen};
    if (__builtin_expect(
            static_cast<uint32_t>(entry.slot.page) >= static_cast<uint32_t>(params.pages), 0)) {
      nbk_report_fault(params.plan.table.faults, NBK_BAD_PAGE);
      return {kUnread, kMissing};
    }
    return {params.code_steps.offset(entry.slot, place.head),
            entry.slot.page * static_cast<int>(params.page_size.value()) +
                static_cast<int>(entry.slot.token)};
  }

  // For a whole warp: the request whose new token this is, or -1. What the cache has is then stale.
  __device__ __forceinline__ int source(const Params &params, NewToken fresh) const {
    int found = -1;
#pragma unroll 1
    for (int request = 0; request < params.requests; ++request) {
      if (__shfl_sync(~0U, fresh.slot, request) == slot) found = request;
    }
    return found;
  }
};

}  // namespace nbk::attention::fused

#endif  // CPP_KERNELS_ATTENTION_APPEND_ATTENTION_WORK_CUH
