// How a GPU divides the experts is host arithmetic, so it can be checked for cards that are absent.
#include <criterion/criterion.h>

#include "cpp/kernels/moe/direct/config.h"
#include "tests/support/expect.h"
#include "tests/support/random.h"

// A100, RTX 4090, a small card, H100 and B200.
static const nbk_resources cards[] = {
    {108, 166912, 80}, {128, 101376, 89}, {10, 101376, 86}, {132, 232448, 90}, {148, 232448, 90}};

static int64_t pick_from(uint64_t *random, const int64_t *values, size_t bytes) {
  return values[random_int(random, 0, (int32_t)(bytes / sizeof *values) - 1)];
}

#define ANY_OF(random, ...) \
  pick_from(random, (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}))

static nbk_gpu_stack random_stack(uint64_t *random, int64_t rows, int64_t columns, bool is_gated) {
  const int64_t group = ANY_OF(random, 16, 24, 32, 128);
  nbk_weight_desc like = {
      .views = {.group = {1, group}, .codes = {.rank = 2, .shape = {rows, columns}}}};
  nbk_quantized *in = &like.views;
  in->codes.dtype = (nbk_dtype)ANY_OF(random, NBK_BF16, NBK_I8, NBK_F8_E4M3, NBK_U4, NBK_F4_E2M1);
  if (in->codes.dtype != NBK_BF16) {
    in->scales = (nbk_view){.dtype = NBK_F32, .shape = {rows, nbk_div_ceil(columns, group)}};
    in->zero_points.dtype = (nbk_dtype)ANY_OF(random, NBK_DTYPE_NONE, NBK_U8, NBK_F32);
    in->offsets.dtype = (nbk_dtype)ANY_OF(random, NBK_DTYPE_NONE, NBK_F32);
  }
  cr_assert_eq(nbk_choose_weight_layout("test", in, false, &like.layout), NBK_OK);
  return nbk_lay_out_stack(&like, (int32_t)rows, is_gated);
}

static nbk_moe_plan random_layer(uint64_t *random) {
  static uint8_t somewhere;
  const int64_t hidden = ANY_OF(random, 1, 64, 2048, 2880, 7168, 50257);
  const int64_t width = ANY_OF(random, 1, 8, 704, 768, 14336);
  nbk_moe_plan plan = {.tokens = ANY_OF(random, 1, 1, 2, 7, 8, 9, 100, 5000, 65536),
                       .choices = (int32_t)ANY_OF(random, 1, 2, 8, 10, 64),
                       .routed = (int32_t)ANY_OF(random, 1, 8, 128, 1024),
                       .shared = (int32_t)ANY_OF(random, 0, 0, 1, 64),
                       .x.has_packets = true,
                       .norm = {ANY_OF(random, 0, 1) ? &somewhere : NULL, 0, 4, NBK_F32, true}};
  plan.tokens = nbk_min(plan.tokens, nbk_chunk_tokens(&plan));
  plan.all_experts = plan.routed;
  plan.up = random_stack(random, width, hidden, ANY_OF(random, 0, 1));
  plan.down = random_stack(random, hidden, width, false);
  return plan;
}

static bool holds(const nbk_tiled_config *ring, const nbk_resources *card, int32_t stages) {
  return ring->stages >= stages && ring->stages <= NBK_MOST_STAGES &&
         ring->stages_at + ring->stages * ring->stage.bytes <= ring->shared_bytes &&
         ring->shared_bytes <= card->shared_bytes;
}

// With as many experts in use as there can be, the list still ends before the panels start.
static bool has_room_for_list(const nbk_moe_plan *plan, const nbk_moe_config *config, int which) {
  const nbk_grouped_config *own = &config->of[which];
  const int64_t pairs = plan->tokens * nbk_pairs_per_token(plan);
  const int64_t used = nbk_min(pairs, plan->routed + plan->shared);
  const int32_t tiles = (which == NBK_UP ? plan->up : plan->down).layout.tiles;
  const int64_t work =
      (used + (pairs - used) / config->tile_tokens) * nbk_div_ceil(tiles, own->most_tiles);
  const int64_t entries = nbk_round_up(work, own->blocks) + own->blocks;
  return (uintptr_t)own->work + (uint64_t)entries * sizeof *own->work <= (uintptr_t)own->in.data;
}

Test(moe_config, every_card_has_one_that_fits) {
  static uint8_t workspace;
  uint64_t random = 1;
  for (int i = 0; i < 6000; ++i) {
    const nbk_moe_plan plan = random_layer(&random);
    const nbk_resources *card = &cards[i % COUNT_OF(cards)];
    const bool has_wgmma = card->architecture == 90 && nbk_has_many_tokens(&plan);
    nbk_moe_config got;
    bool fits = nbk_choose_moe_config(&plan, card, has_wgmma, &workspace, &got);
    for (int which = NBK_UP; fits && which <= NBK_DOWN; ++which)
      fits = holds(&got.of[which].ring, card, 2) && has_room_for_list(&plan, &got, which);
    if (!fits) cr_assert_fail("case %d: sm_%d", i, card->architecture);
  }
}

Test(moe_config, a_direct_block_has_a_warp_for_each_row_tile) {
  uint64_t random = 2;
  int taken = 0;
  for (int i = 0; i < 20000; ++i) {
    const nbk_moe_plan plan = random_layer(&random);
    const nbk_resources *card = &cards[i % COUNT_OF(cards)];
    nbk_direct_config got[2];
    if (!nbk_choose_direct_configs(&plan, card, got)) continue;
    ++taken;
    for (int which = NBK_UP; which <= NBK_DOWN; ++which) {
      const nbk_weight_layout *layout = which == NBK_UP ? &plan.up.layout : &plan.down.layout;
      const int32_t runs = which == NBK_UP ? nbk_pairs_per_token(&plan) : 1;
      const nbk_direct_config *own = &got[which];
      const int32_t blocks = own->token_blocks / runs;
      const int32_t warps =
          blocks > 0 ? nbk_pairs_per_token(&plan) / runs * nbk_div_ceil(layout->tiles, blocks) : 0;
      if (warps == 0 || warps > own->warps || own->warps > NBK_DIRECT_WARPS ||
          own->token_blocks > runs * layout->tiles ||
          warps * layout->packed_tile_bytes > own->ring.stage.bytes ||
          !holds(&own->ring, card, nbk_min(layout->k_tiles, 2)))
        cr_assert_fail("case %d: sm_%d", i, card->architecture);
    }
  }
  cr_assert_gt(taken, 200);
}

Test(moe_config, a_workspace_serves_every_smaller_call) {
  uint64_t random = 3;
  for (int i = 0; i < 3000; ++i) {
    nbk_moe_plan plan = random_layer(&random);
    const uint64_t whole = nbk_moe_workspace_bytes(&plan);
    plan.tokens = random_int(&random, 0, (int32_t)plan.tokens);
    plan.choices = random_int(&random, 0, plan.choices);
    if (nbk_moe_workspace_bytes(&plan) > whole) cr_assert_fail("case %d", i);
  }
}
