#include "cpp/kernels/attention/split.h"

nbk_partial_room nbk_find_partial_room(const nbk_attention_plan *plan) {
  const int64_t blocks = plan->k.heads * nbk_div_ceil(plan->gqa_ratio, NBK_BAND_ROWS);
  const int64_t reach = (int64_t)plan->sliding_window + plan->tokens + NBK_TILE_TOKENS;
  const int64_t iters = nbk_div_ceil(nbk_min(plan->longest, reach), NBK_ITER_TOKENS);
  const int64_t splits =
      nbk_min(NBK_MOST_BLOCKS / nbk_max(blocks, 1), nbk_div_ceil(iters, NBK_FEWEST_ITERS));
  if (splits <= 1) return (nbk_partial_room){.most_splits = 1};
  nbk_partial_room room = {.most_splits = (int32_t)splits};
  // The more rows a request has, the fewer splits.
  const int64_t per_request = (int64_t)NBK_MOST_BLOCKS * NBK_BAND_ROWS;
  const int64_t per_token = plan->query_heads * splits;
  if (per_token * plan->tokens <= per_request * plan->table.batch) {
    room.per_token = per_token;
  } else {
    room.per_request = per_request;
  }
  room.partials = room.per_token * plan->tokens + room.per_request * plan->table.batch;
  return room;
}

// Each partial has a sum for every element of V's head, a row max and a total.
uint64_t nbk_attention_workspace_bytes(const nbk_attention_plan *plan) {
  const int64_t floats = nbk_find_partial_room(plan).partials * (plan->v.head_size + 2);
  return floats ? (uint64_t)floats * sizeof(float) + NBK_PARTIAL_ALIGNMENT : 0;
}
