// The segments that a GPU sums a request's tokens in, and the workspace for their partial sums.
// Segments lie at fixed positions, so a token's order of summation is the same in any schedule.
#ifndef CPP_KERNELS_ATTENTION_SPLIT_H
#define CPP_KERNELS_ATTENTION_SPLIT_H

#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/attention/plan.h"

NBK_BEGIN_C

// The first token that a query at this position sees.
NBK_INLINE int32_t nbk_sliding_window_start(const nbk_attention_plan *plan, int32_t position) {
  return position < plan->sliding_window ? 0 : position - plan->sliding_window + 1;
}

// Large heads have fewer of the shortest segments, since their sums are dear to fold. But a few of
// the largest on one KV head have no other way to spread over the card.
static inline int32_t nbk_short_segments_end(int64_t value_size, int32_t gqa_ratio) {
  return value_size <= 128 || (value_size > 256 && gqa_ratio <= 16) ? 8192 : 1024;
}

// The segment at this position has 2^shift tokens, and starts at a multiple of that. Short ones
// spread a short request over the card. Long ones cost a prefill and the merge less, so they grow
// with the square root of the position.
NBK_INLINE int32_t nbk_segment_shift(const nbk_attention_plan *plan, int32_t position) {
  if (position < plan->short_segments_end) return 8;
#ifdef __CUDA_ARCH__
  const int32_t log = 31 - __clz(position);
#else
  const int32_t log = 31 - __builtin_clz((uint32_t)position);
#endif
  return log < 14 ? 9 : 9 + (log - 12) / 2;
}

// Its number, from 0.
NBK_INLINE int32_t nbk_segment_at(const nbk_attention_plan *plan, int32_t position) {
  const int32_t shift = nbk_segment_shift(plan, position);
  if (shift == 8) return position >> 8;
  return (position >> shift) + (16 << (shift - 9)) - 16 + (plan->short_segments_end >> 9);
}

// X(K's head size, V's) for each pair that a GPU has kernels for. A call takes the first that holds
// its heads, which are padded with zeros.
#define NBK_ATTENTION_SHAPES(X) X(64, 64) X(128, 128) X(192, 128) X(256, 256) X(576, 512)

typedef struct nbk_head_sizes {
  int32_t key;
  int32_t value;
} nbk_head_sizes;

nbk_head_sizes nbk_padded_heads(const nbk_attention_plan *plan);

// What the merge needs to know of a request. Each of its rows has `count` partials. The first is
// of all segments up to `last_folded`, and each later segment has its own.
typedef struct nbk_kv_splits {
  NBK_ALIGNAS(16) int32_t first_partial;
  int32_t count;  // 0 if the request is not split.
  int32_t last_folded;
} nbk_kv_splits;

// A workspace holds an nbk_kv_splits for each request, and then partials: one row's sums, with
// their row max and total.
typedef struct nbk_partial_room {
  int32_t most_segments;  // That a request sees.
  int32_t partials;       // 0 if no request can be split.
  int64_t splits_bytes;
} nbk_partial_room;

enum { NBK_PARTIAL_ALIGNMENT = 128, NBK_MOST_PARTIAL_BYTES = 128 << 20 };

// In a workspace of this size.
nbk_partial_room nbk_find_partial_room(const nbk_attention_plan *plan, uint64_t bytes);
uint64_t nbk_attention_workspace_bytes(const nbk_attention_plan *plan);

NBK_END_C

#endif  // CPP_KERNELS_ATTENTION_SPLIT_H
