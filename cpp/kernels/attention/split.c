#include "cpp/kernels/attention/split.h"

// A batch of more requests fills any card without being split.
enum { MOST_SPLIT_REQUESTS = 1 << 20 };

nbk_head_sizes nbk_padded_heads(const nbk_attention_plan *plan) {
#define SHAPE(key, value) {key, value},
  static const nbk_head_sizes shapes[] = {NBK_ATTENTION_SHAPES(SHAPE)};
#undef SHAPE
  const nbk_head_sizes *shape = shapes;
  while (shape->key < plan->k.head_size || shape->value < plan->v.head_size) ++shape;
  return *shape;
}

static int64_t partial_bytes(const nbk_attention_plan *plan) {
  return (nbk_padded_heads(plan).value + 2) * (int64_t)sizeof(float);
}

static nbk_partial_room wanted_room(const nbk_attention_plan *plan) {
  const int64_t reach = (int64_t)plan->sliding_window + plan->tokens;
  // A window of less than a segment may lie in two, but is not worth splitting.
  const int64_t spanned = reach >> nbk_segment_shift(plan, 0);
  const int32_t segments = (int32_t)nbk_min(nbk_segment_at(plan, nbk_max(plan->longest - 1, 0)) + 1,
                                            spanned ? spanned + 2 : 1);
  const int64_t partials = segments > 1 ? (int64_t)plan->tokens * plan->query_heads * segments : 0;
  const int64_t requests = nbk_min(plan->table.batch, MOST_SPLIT_REQUESTS);
  return (nbk_partial_room){
      segments, (int32_t)nbk_min(partials, NBK_MOST_PARTIAL_BYTES / partial_bytes(plan)),
      nbk_round_up(requests * (int64_t)sizeof(nbk_kv_splits), NBK_PARTIAL_ALIGNMENT)};
}

uint64_t nbk_attention_workspace_bytes(const nbk_attention_plan *plan) {
  const nbk_partial_room room = wanted_room(plan);
  if (room.partials == 0) return 0;
  return (uint64_t)(NBK_PARTIAL_ALIGNMENT + room.splits_bytes +
                    room.partials * partial_bytes(plan));
}

nbk_partial_room nbk_find_partial_room(const nbk_attention_plan *plan, uint64_t bytes) {
  nbk_partial_room room = wanted_room(plan);
  const int64_t left = (int64_t)nbk_min(bytes, nbk_attention_workspace_bytes(plan)) -
                       NBK_PARTIAL_ALIGNMENT - room.splits_bytes;
  const bool has_room = left > 0 && plan->table.batch <= MOST_SPLIT_REQUESTS;
  room.partials = has_room ? (int32_t)(left / partial_bytes(plan)) : 0;
  return room;
}
