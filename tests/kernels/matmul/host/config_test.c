// The GPU's division of a matmul is host arithmetic, so it can be checked for cards that are
// absent.
#include <criterion/criterion.h>

#include "cpp/kernels/common/math/rms.h"
#include "cpp/kernels/matmul/decode/config.h"
#include "cpp/kernels/matmul/tiled/config.h"
#include "tests/kernels/matmul/tiled_cases.h"
#include "tests/support/expect.h"
#include "tests/support/random.h"

// A100, RTX 4090 and H100.
static const nbk_resources cards[] = {{108, 166912, 80}, {128, 101376, 89}, {132, 232448, 90}};

#define PICK(random, ...) \
  ((int64_t[]){__VA_ARGS__})[random_int(random, 0, COUNT_OF(((int64_t[]){__VA_ARGS__})) - 1)]

static nbk_matmul_plan random_plan(uint64_t *random) {
  static uint8_t somewhere;
  const int64_t rows = PICK(random, 1, 17, 576, 2112, 4096, 6144, 11008, 28672, 128256, 1 << 30);
  const int64_t columns = PICK(random, 0, 1, 576, 4096, 4097, 16384, 50257, 1 << 30);
  const int64_t group = PICK(random, 16, 32, 128, 1 << 30);
  nbk_quantized in = {.group = {1, group}, .codes = {.rank = 2, .shape = {rows, columns}}};
  in.codes.dtype = (nbk_dtype)PICK(random, NBK_BF16, NBK_I8, NBK_F8_E4M3, NBK_U4, NBK_F4_E2M1);
  const int32_t bits = nbk_dtype_bits(in.codes.dtype);
  if (bits < 16) {
    in.scales = (nbk_view){.dtype = NBK_F32, .shape = {rows, nbk_div_ceil(columns, group)}};
    in.zero_points.dtype = (nbk_dtype)PICK(random, NBK_DTYPE_NONE, NBK_U8, NBK_F32);
    in.offsets.dtype = (nbk_dtype)PICK(random, NBK_DTYPE_NONE, NBK_F32);
  }
  const bool in_place = bits >= 8 && PICK(random, 0, 1);
  nbk_matmul_plan plan = {.tokens = PICK(random, 1, 4, 5, 8, 9, 16, 17, 33, 64, 65, 100000),
                          .rows = (int32_t)rows,
                          .columns = (int32_t)columns,
                          .batch = 1,
                          .weight_rows = (int32_t)rows,
                          .x.has_packets = columns > 0,
                          .norm = {.data = PICK(random, 0, 1) ? &somewhere : NULL,
                                   .column_bytes = 4,
                                   .has_packets = PICK(random, 0, 1)},
                          .matrices = (int32_t)PICK(random, 1, 2),
                          .matrix[0].packed_tiles = in_place ? NULL : &somewhere};
  for (int i = 0; i < plan.matrices; ++i)
    plan.matrix[i].codes.has_packets = in_place && PICK(random, 0, 1, 1);
  cr_assert_eq(nbk_choose_weight_layout("test", &in, in_place, &plan.layout), NBK_OK);
  if (!in_place && PICK(random, 0, 1)) nbk_suit_many_rows(&plan.layout);
  return plan;
}

Test(matmul_config, every_card_has_one_that_fits_and_covers_the_output) {
  uint64_t random = 1;
  for (int i = 0; i < 6000; ++i) {
    const nbk_matmul_plan plan = random_plan(&random);
    const nbk_resources *card = &cards[i % COUNT_OF(cards)];
    const nbk_matmul_config got = nbk_choose_matmul_config(&plan, card);
    const bool fits = got.warps > 0 && got.stages > 0 && got.stages <= NBK_MOST_STAGES &&
                      got.shared_bytes <= card->shared_bytes;
    const bool covers =
        got.grid.row_blocks * got.grid.fewest_tiles + got.grid.fuller_blocks == plan.layout.tiles &&
        got.grid.fewest_tiles > 0 &&
        got.grid.fewest_tiles + (got.grid.fuller_blocks > 0) <= got.matrix_tiles &&
        got.grid.token_blocks * got.grid.tokens >= plan.tokens;
    const bool is_copied =
        plan.matrix[0].packed_tiles ||
        (plan.matrix[0].codes.has_packets && plan.matrix[plan.matrices - 1].codes.has_packets);
    if (!is_copied && got.m_warps_shift > 0)
      cr_assert_fail("case %d: two warps gather one tile", i);
    if (fits && covers) continue;
    cr_assert_fail(
        "case %d: sm_%d, M %d, N %d, K %d, %d of codec %d in packed tiles of %d bytes: %s", i,
        card->architecture, (int)plan.tokens, plan.rows, plan.columns, plan.matrices,
        plan.layout.codec, plan.layout.packed_tile_bytes, fits ? "wrong cover" : "no fit");
  }
}

Test(matmul_config, a_tiled_one_fits_and_covers_the_output) {
  uint64_t random = 2;
  int taken = 0;
  int in_workspace = 0;
  for (int i = 0; i < 6000; ++i) {
    nbk_matmul_plan plan = random_plan(&random);
    plan.x.row_bytes = nbk_round_up((int64_t)plan.columns, 8) * 2;
    plan.matrix[1].packed_tiles = plan.matrix[0].packed_tiles;
    for (int which = 0; which < plan.matrices; ++which)
      plan.matrix[which].codes.row_bytes = plan.x.row_bytes;
    const nbk_resources *card = &cards[i % COUNT_OF(cards)];
    nbk_tiled_card tiled_card = nbk_tiled_card_of(*card, card->architecture == 90);
    tiled_card.quads[0] = (int32_t)PICK(&random, 0, 30, 32);
    if (nbk_codec_bits(plan.layout.codec) == 8 && !nbk_is_fine(&plan.layout) && i % 2)
      plan.x.dtype = NBK_F8_E4M3;
    plan.spare_bytes =
        nbk_useful_spare_bytes(&plan.layout, plan.matrices, plan.tokens) >> PICK(&random, 0, 0, 2);
    const nbk_tiled_config got = nbk_choose_tiled_config(&plan, &tiled_card);
    // No other kernel takes fp8 x, so this one must, for any output that a card can hold.
    if (got.blocks == 0 && plan.x.dtype == NBK_F8_E4M3 &&
        plan.tokens * plan.rows < INT64_C(1) << 38)
      cr_assert_fail("case %d: no kernel", i);
    if (got.blocks == 0) continue;
    ++taken;
    const bool fits =
        got.blocks <= card->multiprocessors << got.shares && got.stages >= 2 &&
        got.stages <= NBK_MOST_STAGES && got.shared_bytes << got.shares <= card->shared_bytes &&
        got.blocks % nbk_cluster_blocks(&got) == 0 && got.blocks % (1 << got.split_shift) == 0 &&
        (nbk_cluster_blocks(&got) < 4 || got.blocks <= 4 * tiled_card.quads[got.shares]);
    const int64_t sums = nbk_work_tiles(&got.grid) * got.splits * got.grid.tokens * 128;
    if (got.uses_workspace && sums * 4 > plan.spare_bytes)
      cr_assert_fail("case %d: the sums pass the workspace", i);
    in_workspace += got.uses_workspace;
    if (nbk_takes_rounds(&got) && (got.splits != 1 << (got.split_shift + got.round_shift) ||
                                   plan.layout.k_tiles < got.splits))
      cr_assert_fail("case %d: a turn has no split, or a split no turn", i);
    const int32_t most_tiles = got.grid.fewest_tiles + (got.grid.fuller_blocks > 0);
    const bool covers =
        got.grid.row_blocks * got.grid.fewest_tiles + got.grid.fuller_blocks == plan.layout.tiles &&
        got.grid.fewest_tiles > 0 && most_tiles * plan.matrices <= NBK_CONSUMER_WARPS &&
        got.grid.token_blocks * got.grid.tokens >= plan.tokens;
    if (!fits || !covers) cr_assert_fail("case %d: %s", i, fits ? "wrong cover" : "no fit");
  }
  cr_assert_gt(taken, 3000, "%d", taken);
  cr_assert_gt(in_workspace, 10, "%d", in_workspace);
}

static nbk_matmul_plan packed_plan(tiled_shape shape, nbk_dtype codes) {
  static uint8_t somewhere;
  nbk_quantized in = {.group = {1, 128},
                      .codes = {.dtype = codes, .rank = 2, .shape = {shape.n, shape.k}}};
  if (codes != NBK_BF16)
    in.scales = (nbk_view){.dtype = NBK_BF16, .shape = {shape.n, nbk_div_ceil(shape.k, 128)}};
  nbk_matmul_plan plan = {.tokens = shape.m,
                          .rows = (int32_t)shape.n,
                          .columns = (int32_t)shape.k,
                          .batch = 1,
                          .weight_rows = (int32_t)shape.n,
                          .x = {.row_bytes = shape.k * 2, .has_packets = true},
                          .matrices = 1,
                          .matrix[0].packed_tiles = &somewhere};
  cr_assert_eq(nbk_choose_weight_layout("test", &in, false, &plan.layout), NBK_OK);
  return plan;
}

Test(matmul_config, the_gpu_tests_reach_every_tile_and_cluster_on_an_h100) {
  const nbk_tiled_card card = nbk_tiled_card_of(cards[2], true);
  int32_t tokens[3] = {0};  // For each split_shift.
  int32_t multicasts = 0;
  int32_t shares = 0;
  int32_t splits_in_waves = 0;
  int32_t short_last_bands = 0;
  for (int i = 0; i < 2 * COUNT_OF(tiled_shapes); ++i) {
    const nbk_matmul_plan plan = packed_plan(tiled_shapes[i / 2], i % 2 ? NBK_BF16 : NBK_I4);
    const nbk_tiled_config got = nbk_choose_tiled_config(&plan, &card);
    if (!nbk_prefers_tiled(&plan, &got, &card.resources)) continue;
    tokens[got.split_shift] |= got.grid.tokens;
    multicasts |= 1 << got.multicast;
    shares |= got.shares << (got.split_shift > 0);
    splits_in_waves +=
        got.split_shift > 0 && nbk_work_tiles(&got.grid) << got.split_shift > got.blocks;
    short_last_bands += got.grid.token_blocks % got.band > 0;
  }
  cr_expect_eq(tokens[0], 16 | 32 | 64 | 128, "%d", tokens[0]);
  cr_expect_neq(tokens[1], 0);
  cr_expect_eq(tokens[2], 32 | 64 | 128, "%d", tokens[2]);
  cr_expect_eq(multicasts, 7, "%d", multicasts);
  cr_expect_eq(shares, 3, "%d", shares);
  cr_expect_gt(splits_in_waves, 0);
  cr_expect_gt(short_last_bands, 0);
}

Test(matmul_config, the_gpu_tests_reach_every_split_through_the_workspace_on_an_h100) {
  nbk_tiled_card card = nbk_tiled_card_of(cards[2], true);
  card.quads[0] = 30;
  card.quads[1] = 60;
  int32_t tokens = 0;
  int32_t blocks_and_rounds = 0;
  for (int i = 0; i < 2 * COUNT_OF(workspace_shapes); ++i) {
    nbk_matmul_plan plan = packed_plan(workspace_shapes[i / 2], i % 2 ? NBK_BF16 : NBK_I4);
    plan.spare_bytes = nbk_useful_spare_bytes(&plan.layout, 1, plan.tokens);
    const nbk_tiled_config got = nbk_choose_tiled_config(&plan, &card);
    cr_expect(got.uses_workspace || i % 2, "shape %d", i / 2);
    if (!got.uses_workspace) continue;
    tokens |= got.grid.tokens;
    blocks_and_rounds |= 1 << (got.split_shift - 2 + 2 * got.round_shift);
  }
  cr_expect_eq(tokens, 32 | 64 | 128, "%d", tokens);
  cr_expect_eq(blocks_and_rounds, 7, "%d", blocks_and_rounds);
}

Test(matmul_config, the_optional_workspace_grows_with_the_rows_up_to_its_limit) {
  uint64_t random = 5;
  for (int i = 0; i < 500; ++i) {
    nbk_matmul_plan plan = random_plan(&random);
    if (i % 8 == 0) plan.layout.tiles = 0;
    int64_t before = nbk_useful_spare_bytes(&plan.layout, plan.matrices, 16);
    cr_assert_eq(before, 0, "case %d", i);
    for (int64_t rows = 17; rows < INT64_MAX / 2; rows += rows / 2) {
      const int64_t bytes = nbk_useful_spare_bytes(&plan.layout, plan.matrices, rows);
      if (bytes < before || bytes > 16 << 20) cr_assert_fail("case %d", i);
      before = bytes;
    }
    cr_assert_eq(nbk_useful_spare_bytes(&plan.layout, plan.matrices, INT64_MAX), before);
  }
}

// Mostly one that the slim kernel takes.
static nbk_matmul_plan random_slim_plan(uint64_t *random) {
  static uint8_t somewhere;
  const tiled_shape shape = {
      random_int(random, 1, (int32_t)PICK(random, 2, 8, 16)),
      random_int(random, 1, (int32_t)PICK(random, 2200, 9000, 36000)),
      INT64_C(128) * random_int(random, 1, (int32_t)PICK(random, 8, 40, 250))};
  nbk_matmul_plan plan = packed_plan(shape, (nbk_dtype)PICK(random, NBK_I4, NBK_F8_E4M3, NBK_BF16));
  plan.x.dtype = (nbk_dtype)PICK(random, NBK_F16, NBK_BF16);
  plan.matrices = (int32_t)PICK(random, 1, 2);
  plan.out.has_packets = true;
  const nbk_rows optional = {
      .data = &somewhere, .column_bytes = PICK(random, 2, 4), .has_packets = true};
  if (PICK(random, 0, 0, 1)) plan.norm = optional;
  if (!plan.norm.data || PICK(random, 0, 0, 1)) plan.residual = optional;
  if (PICK(random, 0, 0, 1)) nbk_suit_many_rows(&plan.layout);
  return plan;
}

// H100 SXM and PCIe, H20, and a seventh of an H100.
static const nbk_resources hoppers[] = {
    {132, 232448, 90}, {114, 232448, 90}, {78, 232448, 90}, {16, 232448, 90}};

// Each region ends before the next begins.
static bool slim_regions_fit(const nbk_matmul_plan *plan, const nbk_matmul_config *config) {
  const nbk_decode_regions *at = &config->at;
  const int32_t tokens = config->grid.tokens;
  const int32_t x_columns = config->has_resident_x
                                ? plan->columns
                                : config->stages * plan->layout.splits * plan->layout.tile_k;
  const int32_t stage = config->tiles * plan->layout.splits * plan->layout.packed_tile_bytes;
  const int32_t partials = plan->norm.data ? tokens * NBK_RMS_PARTIALS * 4 : 0;
  const int32_t sums = tokens * config->tiles * NBK_TILE * nbk_slim_sums_bytes(&plan->layout);
  return at->weights >= nbk_matmul_shared_bytes(false) &&
         at->weights + config->stages * stage <= at->x && config->x_pitch >= x_columns * 2 &&
         at->x + tokens * config->x_pitch <= at->norm &&
         at->norm + plan->columns * plan->norm.column_bytes <= at->rms_partials &&
         at->rms_partials + partials <= at->split_sums &&
         at->split_sums + sums <= config->shared_bytes &&
         (at->weights | at->x | at->norm | at->rms_partials | at->split_sums) % 16 == 0;
}

Test(matmul_config, a_slim_one_fits_and_has_a_thread_for_every_output) {
  uint64_t random = 3;
  int taken = 0;
  for (int i = 0; i < 8000; ++i) {
    const nbk_matmul_plan plan = random_slim_plan(&random);
    const nbk_resources *card = &hoppers[i % COUNT_OF(hoppers)];
    const nbk_matmul_config got = nbk_choose_slim_config(&plan, card);
    if (got.warps == 0) continue;
    ++taken;
    const bool fits = got.warps <= NBK_SLIM_WARPS && got.tiles <= NBK_MOST_TILES &&
                      got.stages >= nbk_min(got.k_iters, 2) && got.stages <= NBK_MOST_STAGES &&
                      got.shared_bytes <= card->shared_bytes && slim_regions_fit(&plan, &got) &&
                      nbk_work_tiles(&got.grid) <= card->multiprocessors;
    const bool covers =
        got.grid.row_blocks * got.grid.fewest_tiles + got.grid.fuller_blocks == plan.layout.tiles &&
        got.grid.fewest_tiles > 0 &&
        got.grid.fewest_tiles + (got.grid.fuller_blocks > 0) <= got.matrix_tiles &&
        got.matrix_tiles * plan.matrices == got.tiles && got.grid.tokens == plan.tokens &&
        got.warps * (got.warp_tile == NBK_SLIM_32_BY_8 ? 2 : 1) == got.tiles * plan.layout.splits &&
        (got.warp_tile == NBK_SLIM_16_BY_16) == (plan.tokens > 8);
    if (!fits || !covers) cr_assert_fail("case %d: %s", i, fits ? "wrong cover" : "no fit");
    if (plan.tokens * got.matrix_tiles * NBK_TILE > INT64_C(32) * got.warps)
      cr_assert_fail("case %d: an output has no thread", i);
    if (plan.norm.data && !(got.fuses_norm && got.has_resident_x))
      cr_assert_fail("case %d: the norm is left out", i);
  }
  cr_assert_gt(taken, 3000, "%d", taken);
}

Test(matmul_config, a_slim_block_with_a_residual_fits_only_beside_one_without) {
  const nbk_resources *card = &hoppers[0];
  const int32_t room = card->shared_bytes + NBK_RESERVED_SHARED_BYTES;
  int32_t least[2] = {INT32_MAX, INT32_MAX};  // Without a residual, and with one.
  int32_t most[2] = {0, 0};
  uint64_t random = 4;
  for (int i = 0; i < 8000; ++i) {
    const nbk_matmul_plan plan = random_slim_plan(&random);
    const nbk_matmul_config got = nbk_choose_slim_config(&plan, card);
    if (got.warps == 0) continue;
    const int32_t bytes = nbk_round_up(got.shared_bytes, 128) + NBK_RESERVED_SHARED_BYTES;
    const bool has_residual = plan.residual.data;
    least[has_residual] = nbk_min(least[has_residual], bytes);
    // A long kernel keeps the multiprocessor to itself, and so do more than 8 tokens.
    if ((has_residual && plan.tokens <= 8) || got.shares)
      most[has_residual] = nbk_max(most[has_residual], bytes);
  }
  cr_assert(most[0] > 0 && most[1] > 0);
  cr_expect_gt(2 * least[1], room, "two of %d bytes fit", least[1]);
  cr_expect_leq(most[0] + most[1], room, "%d bytes do not fit beside %d", most[1], most[0]);
  cr_expect_gt(3 * least[0], room, "three of %d bytes fit", least[0]);
}
