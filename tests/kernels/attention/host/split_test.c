// Segments, and the room that a workspace has for their sums.
#include <inttypes.h>

#include "cpp/kernels/attention/split.h"
#include "tests/support/expect.h"
#include "tests/support/random.h"

// Up to 2^bits, with small values as likely as large ones.
static int32_t draw(uint64_t *random, int32_t bits) {
  return random_int(random, 1, 1 << random_int(random, 0, bits));
}

static nbk_attention_plan draw_plan(uint64_t *random) {
  nbk_attention_plan plan = {.query_heads = draw(random, 10), .tokens = draw(random, 14)};
  plan.k.head_size = 8 * (int64_t)random_int(random, 1, NBK_LARGEST_KEY / 8);
  plan.v.head_size = 8 * (int64_t)random_int(random, 1, NBK_LARGEST_VALUE / 8);
  plan.short_segments_end = nbk_short_segments_end(plan.v.head_size, plan.query_heads);
  plan.table.batch = draw(random, 22);
  plan.longest = random_int(random, 0, 15) ? draw(random, 20) : NBK_MOST_ATTENDED;
  plan.sliding_window = random_int(random, 0, 1) ? draw(random, 16) : NBK_MOST_ATTENDED;
  return plan;
}

Test(attention_split, segments_are_aligned_and_numbered_in_order) {
  for (int64_t size = 128; size <= 256; size *= 2) {
    const nbk_attention_plan plan = {.short_segments_end = nbk_short_segments_end(size, 1)};
    int32_t number = 0;
    int32_t tokens = 0;
    for (int32_t start = 0; start < NBK_MOST_ATTENDED; start += tokens, ++number) {
      const int32_t before = tokens;
      tokens = 1 << nbk_segment_shift(&plan, start);
      REQUIRE(tokens >= before && tokens % 128 == 0 && start % tokens == 0,
              "a segment of %d tokens at %d", tokens, start);
      REQUIRE(nbk_segment_at(&plan, start) == number &&
                  nbk_segment_at(&plan, start + tokens - 1) == number,
              "segment %d, at %d, has another number", number, start);
    }
  }
}

Test(attention_split, the_room_fits_any_workspace) {
  uint64_t random = 1;
  for (int i = 0; i < 200000; ++i) {
    const nbk_attention_plan plan = draw_plan(&random);
    const int64_t bytes = i % 2 ? draw(&random, 28) : (int64_t)nbk_attention_workspace_bytes(&plan);
    const nbk_partial_room room = nbk_find_partial_room(&plan, (uint64_t)bytes);
    if (room.partials == 0) continue;
    const int64_t each = (nbk_padded_heads(&plan).value + 2) * (int64_t)sizeof(float);
    REQUIRE(room.splits_bytes >= plan.table.batch * (int64_t)sizeof(nbk_kv_splits) &&
                NBK_PARTIAL_ALIGNMENT - 1 + room.splits_bytes + room.partials * each <= bytes,
            "case %d: %d partials do not fit %" PRId64 " bytes", i, room.partials, bytes);
    const int32_t length = random_int(&random, 1, plan.longest);
    const int32_t begin = nbk_sliding_window_start(&plan, length - 1);
    REQUIRE(nbk_segment_at(&plan, length - 1) - nbk_segment_at(&plan, begin) < room.most_segments,
            "case %d: a decode of %d tokens sees too many segments", i, length);
  }
}

Test(attention_split, a_smaller_call_needs_no_more_workspace) {
  uint64_t random = 2;
  for (int i = 0; i < 200000; ++i) {
    const nbk_attention_plan plan = draw_plan(&random);
    nbk_attention_plan smaller = plan;
    if (i & 1) smaller.tokens = random_int(&random, 0, plan.tokens);
    if (i & 2) smaller.table.batch = random_int(&random, 0, (int32_t)plan.table.batch);
    if (i & 4) smaller.longest = random_int(&random, 0, plan.longest);
    REQUIRE(nbk_attention_workspace_bytes(&smaller) <= nbk_attention_workspace_bytes(&plan),
            "case %d", i);
  }
}
