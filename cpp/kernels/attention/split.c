#include "cpp/kernels/attention/split.h"

nbk_partial_room nbk_find_partial_room(const nbk_attention_plan *plan) {
  const int64_t blocks = plan->k.heads * nbk_div_ceil(plan->ratio, NBK_BAND_ROWS);
  const int64_t reach = (int64_t)plan->window + plan->tokens + NBK_TILE_TOKENS;
  const int64_t rounds = nbk_div_ceil(nbk_min(plan->longest, reach), NBK_ROUND_TOKENS);
  const int64_t chunks =
      nbk_min(NBK_MOST_BLOCKS / nbk_max(blocks, 1), nbk_div_ceil(rounds, NBK_FEWEST_ROUNDS));
  if (chunks <= 1) return (nbk_partial_room){.most_chunks = 1};
  nbk_partial_room room = {.most_chunks = (int32_t)chunks};
  // The more rows a request has, the fewer chunks.
  const int64_t per_request = (int64_t)NBK_MOST_BLOCKS * NBK_BAND_ROWS;
  const int64_t per_token = plan->query_heads * chunks;
  if (per_token * plan->tokens <= per_request * plan->table.batch) {
    room.per_token = per_token;
  } else {
    room.per_request = per_request;
  }
  room.partials = room.per_token * plan->tokens + room.per_request * plan->table.batch;
  return room;
}

// Each partial has a sum for every element of V's head, a largest score and a total.
uint64_t nbk_attention_workspace_bytes(const nbk_attention_plan *plan) {
  const int64_t floats = nbk_find_partial_room(plan).partials * (plan->v.head_size + 2);
  return floats ? (uint64_t)floats * sizeof(float) + NBK_PARTIAL_ALIGNMENT : 0;
}
