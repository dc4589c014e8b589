// The cut of a request into KV splits, against the room that the workspace has for their sums.
#include <inttypes.h>

#include "cpp/kernels/attention/split.h"
#include "tests/support/expect.h"
#include "tests/support/random.h"

// Up to 2^bits, with small values as likely as large ones.
static int32_t draw(uint64_t *random, int32_t bits) {
  return random_int(random, 1, 1 << random_int(random, 0, bits));
}

static nbk_attention_plan draw_plan(uint64_t *random) {
  nbk_attention_plan plan = {.gqa_ratio = draw(random, 7), .tokens = draw(random, 12)};
  plan.k.heads = draw(random, 9);
  plan.v.head_size = 64;
  plan.query_heads = (int32_t)plan.k.heads * plan.gqa_ratio;
  plan.table.batch = draw(random, 10);
  plan.longest = random_int(random, 0, 15) ? draw(random, 20) : NBK_MOST_ATTENDED;
  plan.sliding_window = random_int(random, 0, 1) ? draw(random, 16) : NBK_MOST_ATTENDED;
  return plan;
}

static const char *fault_of(const nbk_attention_plan *plan, int32_t length, int32_t queries) {
  const nbk_kv_splits cut = nbk_split_request(plan, length, queries);
  const nbk_partial_room room = nbk_find_partial_room(plan);
  const int64_t first_seen = nbk_max((int64_t)length - queries + 1 - plan->sliding_window, 0);
  const int64_t end = cut.start + (int64_t)cut.splits * cut.split_tokens;
  if (cut.start < 0 || cut.start > first_seen || end < length) return "tokens are left out";
  if (cut.start % NBK_TILE_TOKENS || cut.split_tokens % NBK_ITER_TOKENS) return "a tile is cut";
  if (cut.splits < 1 || cut.splits > room.most_splits) return "too many splits";
  if (cut.splits == 1) return NULL;
  if (end - cut.split_tokens >= length) return "a split is empty";
  const int64_t partials = (int64_t)cut.splits * queries * plan->query_heads;
  if (partials > room.per_token * queries + room.per_request) return "the partials do not fit";
  const int64_t all = room.per_token * plan->tokens + room.per_request * plan->table.batch;
  const int64_t bytes = all * (plan->v.head_size + 2) * (int64_t)sizeof(float);
  if ((int64_t)nbk_attention_workspace_bytes(plan) < bytes + NBK_PARTIAL_ALIGNMENT - 1)
    return "the workspace is short";
  return NULL;
}

Test(attention_split, splits_cover_a_request_and_fit_its_room) {
  uint64_t random = 1;
  for (int i = 0; i < 1000000; ++i) {
    const nbk_attention_plan plan = draw_plan(&random);
    const int32_t length = i % 2 ? plan.longest : random_int(&random, 0, plan.longest);
    const int32_t queries = nbk_min(draw(&random, 12), plan.tokens);
    const char *fault = fault_of(&plan, length, queries);
    REQUIRE(!fault, "%s: %d queries of %d, %d tokens of %d, window %d, %" PRId64 "x%d heads", fault,
            queries, plan.tokens, length, plan.longest, plan.sliding_window, plan.k.heads,
            plan.gqa_ratio);
  }
}

Test(attention_split, a_smaller_call_needs_no_more_workspace) {
  uint64_t random = 2;
  for (int i = 0; i < 1000000; ++i) {
    const nbk_attention_plan plan = draw_plan(&random);
    nbk_attention_plan smaller = plan;
    if (i & 1) smaller.tokens = random_int(&random, 0, plan.tokens);
    if (i & 2) smaller.table.batch = random_int(&random, 0, (int32_t)plan.table.batch);
    if (i & 4) smaller.longest = random_int(&random, 0, plan.longest);
    REQUIRE(nbk_attention_workspace_bytes(&smaller) <= nbk_attention_workspace_bytes(&plan),
            "case %d", i);
  }
}
