// How a GPU cuts a request into KV splits, and where their partial sums go. The cut fixes the order
// of summation, so it follows from the request and the model's shape alone.
#ifndef CPP_KERNELS_ATTENTION_SPLIT_H
#define CPP_KERNELS_ATTENTION_SPLIT_H

#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/attention/plan.h"

NBK_BEGIN_C

// A row is one query head of one token. The rows of a KV head are numbered token by token.
enum {
  NBK_TILE_TOKENS = 16,
  NBK_ATTENDING_WARPS = 8,
  NBK_ITER_TOKENS = NBK_TILE_TOKENS * NBK_ATTENDING_WARPS,  // A tile for each warp.
  NBK_TILE_OF_ROWS = 8,                                     // For one tensor-core instruction.
  NBK_BAND_ROWS =
      2 * NBK_TILE_OF_ROWS,  // They go over the same tokens, whichever blocks they are in.
  // A request alone is cut for this many blocks, which fill a card. But each split has a cost that
  // slows a large batch down, so they have at least a few iterations, and more once there are
  // enough blocks. The last two numbers are for each tile of rows.
  NBK_MOST_BLOCKS = 256,
  NBK_FEWEST_ITERS = 2,
  NBK_EFFICIENT_ITERS = 4,
  NBK_ENOUGH_BLOCKS = 32,
  NBK_PARTIAL_ALIGNMENT = 128,
  // A call with this many rows gains more by discarding its partials than that takes.
  NBK_DISCARDING_ROWS = 1024,
};

typedef struct nbk_kv_splits {
  int32_t start;  // Of the first split.
  int32_t split_tokens;
  int32_t splits;
} nbk_kv_splits;

NBK_INLINE uint32_t nbk_parts(uint32_t whole, uint32_t part) { return (whole + part - 1) / part; }

// The first token that a query at this position sees.
NBK_INLINE int32_t nbk_sliding_window_start(const nbk_attention_plan *plan, int32_t position) {
  return position < plan->sliding_window ? 0 : position - plan->sliding_window + 1;
}

// For a request with at least one query.
NBK_INLINE nbk_kv_splits nbk_split_request(const nbk_attention_plan *plan, int32_t length,
                                           int32_t queries) {
  const int32_t start = nbk_sliding_window_start(plan, length - queries) & -NBK_TILE_TOKENS;
  const uint32_t iters = length > start ? nbk_parts(length - start, NBK_ITER_TOKENS) : 1;
  const uint32_t rows = queries * plan->gqa_ratio;
  const uint32_t blocks = (uint32_t)plan->k.heads * nbk_parts(rows, NBK_BAND_ROWS);
  uint32_t each = iters;
  if (blocks < NBK_MOST_BLOCKS) {
    const uint32_t tiles = rows > NBK_TILE_OF_ROWS ? 2 : 1;
    const uint32_t efficient = tiles * NBK_EFFICIENT_ITERS;
    uint32_t least = nbk_parts(iters * blocks, tiles * NBK_ENOUGH_BLOCKS);
    if (least < NBK_FEWEST_ITERS) least = NBK_FEWEST_ITERS;
    if (least > efficient) least = efficient;
    each = nbk_parts(iters, NBK_MOST_BLOCKS / blocks);
    if (each < least) each = least;
  }
  const nbk_kv_splits cut = {start, (int32_t)each * NBK_ITER_TOKENS,
                             (int32_t)nbk_parts(iters, each)};
  return cut;
}

// Room for the requests that have several splits. A partial is one row's sums over one split.
typedef struct nbk_partial_room {
  int32_t most_splits;
  // A request's partials start at the sum of these times its first token and its index.
  int64_t per_token;
  int64_t per_request;
  int64_t partials;
} nbk_partial_room;

nbk_partial_room nbk_find_partial_room(const nbk_attention_plan *plan);
uint64_t nbk_attention_workspace_bytes(const nbk_attention_plan *plan);

NBK_END_C

#endif  // CPP_KERNELS_ATTENTION_SPLIT_H
