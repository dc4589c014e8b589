// Few and small calls that reach every kernel, for compute-sanitizer. A case begins with its
// scheme, then T, k, the routed experts, K, W and N.
#include "tests/kernels/moe/call.h"

TestSuite(moe, .init = test_require_backend);

static void check_every_kind(int64_t tokens) {
  for (int i = 0; moe_kinds[i / 2]; ++i) {
    const bool is_odd = (i / 2 + tokens) % 3 == 0;
    check_moe((moe_case){moe_kinds[i / 2], tokens, 2, 4, is_odd ? 299 : 288, is_odd ? 133 : 160, 35,
                         .activation = NBK_ACTIVATION_SILU, .route = route_skewed,
                         .x = i % 2 ? NBK_F16 : NBK_BF16, .seed = (uint64_t)(i + tokens)},
              test_directly);
  }
}

Test(moe, every_codec_for_1_token) { check_every_kind(1); }
Test(moe, every_codec_for_13_tokens) { check_every_kind(13); }
// The first expert has more than one work tile of mma.sync takes.
Test(moe, every_codec_for_37_tokens) { check_every_kind(37); }
// For wgmma: the experts have about 150, 75, 37 and 37.
Test(moe, every_codec_for_150_tokens) { check_every_kind(150); }

// Each case runs with few tokens for an expert, and with many.
static void check_few_and_many(const moe_case *cases, int count) {
  for (int i = 0; i < 2 * count; ++i) {
    moe_case which = cases[i / 2];
    if (i % 2) which.tokens = 100;
    which.seed = (uint64_t)i;
    check_moe(which, test_directly);
  }
}

Test(moe, steps) {
  // clang-format off
  const moe_case cases[] = {
      {"mxfp4", 3, 2, 3, 96, 64, 96, BIASES | NORM | RESIDUAL, NBK_ACTIVATION_SWIGLU_OAI, INTERLEAVED, .out = NBK_BF16},
      {"plain", 9, 2, 3, 77, 21, 19, EVERY_STEP | WIDE_IDS, NBK_ACTIVATION_GELU, APART, 0.75F, .shared = 2,
       .x_at = ODD_BYTES, .stack_at = ODD_BYTES, .out_at = ODD_BYTES, .rest_at = ODD_BYTES},
      {"i8 row", 5, 2, 3, 130, 37, 33, BIASES, NBK_ACTIVATION_RELU2, UNGATED, .x = NBK_F16, .out = NBK_F16, .rest_at = TRANSPOSED},
      {"i4 g128", 4, 2, 3, 136, 24, .flags = OVER_X | OVER_RESIDUAL | NORM, NBK_ACTIVATION_GELU_TANH},
      {"nf4", 4, 1, 2, 64, 24, .flags = OVER_X, .x_at = REVERSED},
      {"e4m3 row", 2, 2, 3, 64, 24, 40, OVER_RESIDUAL, .out = NBK_BF16},
  };
  // clang-format on
  check_few_and_many(cases, COUNT_OF(cases));
}

Test(moe, column_maps) {
  // clang-format off
  const moe_case cases[] = {
      {"u4 act-order", 5, 2, 3, 300, 33, 20, NORM, .gating = APART, .down_scheme = "plain"},
      {"i4 g128", 5, 2, 3, 64, 150, 20, .down_scheme = "i4 act-order uneven", .x = NBK_F16},
      {"i4 g24", 2, 2, 3, 100, 101, 17, BIASES, .gating = UNGATED, .down_scheme = "i8 g100"},
  };
  // clang-format on
  check_few_and_many(cases, COUNT_OF(cases));
}

Test(moe, routings) {
  // clang-format off
  const moe_case cases[] = {
      {"i4 g32", 20, 3, 5, 64, 24, 24, .route = route_to_the_last},
      {"i4 g32", 20, 3, 5, 64, 24, 24, WIDE_IDS, .route = route_with_padding},
      {"i4 g32", 3, 3, 5, 64, 24, 24, RESIDUAL | DOWN_BIAS, .route = route_nowhere},
      {"i4 g32", 3, 3, 5, 64, 24, 24, .route = route_nowhere},
      {"i4 g32", 9, 4, 3, 64, 24, 24, BIASES, .shared = 1, .first_expert = 2, .all_experts = 8},
      {"i4 g32", 2, 64, 70, 32, 8, 16, .flags = 0},
  };
  // clang-format on
  check_few_and_many(cases, COUNT_OF(cases));
}

Test(moe, no_choices) {
  // clang-format off
  const moe_case cases[] = {
      {"i8 row", 3, 0, 0, 64, 24, 24, SHARED_GATE | OVER_RESIDUAL, .shared = 1},
      {"i8 row", 3, 0, 3, 64, 24, 24, BIASES, .shared = 2},
      {"i8 row", 3, 2, 0, 64, 24, 24, .shared = 2, .first_expert = 4, .all_experts = 9},
      {"i8 row", 3, 0, 2, 64, 24, 24, .flags = RESIDUAL},
      {"i8 row", 3, 0, 2, 64, 24, 24, .flags = 0},
      {"i8 row", 0, 2, 2, 64, 24, 24, .flags = EVERY_STEP, .shared = 1},
  };
  // clang-format on
  check_few_and_many(cases, COUNT_OF(cases));
}

// A work tile then has many row tiles, and a block several turns.
Test(moe, more_work_tiles_than_blocks) {
  check_moe((moe_case){"i4 g32", 8, 8, 24, 32, 1100, 16, .seed = 1}, test_directly);
  check_moe((moe_case){"i4 g32", 8, 8, 24, 32, 16, 4200, .seed = 2}, test_directly);
  check_moe((moe_case){"i4 g32", 300, 2, 20, 32, 16, 2100, .seed = 3}, test_directly);
}

// A GPU runs these without a sort. Their rows are long enough to go round the ring of stages.
Test(moe, a_few_tokens) {
  // clang-format off
  const moe_case cases[] = {
      {"i4 g128", 1, 2, 3, 2440, 24, 19, EVERY_STEP, NBK_ACTIVATION_SILU, .shared = 1, .out = NBK_BF16},
      {"mxfp4", 2, 3, 3, 64, 2336, 40, BIASES, NBK_ACTIVATION_SWIGLU_OAI, INTERLEAVED, .route = route_with_padding},
      {"plain", 3, 4, 2, 1224, 1160, 17, UP_BIAS | WIDE_IDS, NBK_ACTIVATION_RELU2, UNGATED, .first_expert = 1, .all_experts = 4, .x = NBK_F16},
      {"u4 g32 zeros", 8, 2, 2, 2184, 16, .flags = OVER_X | OVER_RESIDUAL | NORM},
      {"i8 row", 1, 10, 3, 32, 1504, 24, RESIDUAL, .shared = 1},
      {"e4m3 blocks", 1, 8, 2, 2304, 504, 16, NORM, NBK_ACTIVATION_SILU, .shared = 1, .route = route_with_padding},
      {"nvfp4", 8, 2, 2, 32, 8, 3100, DOWN_BIAS, .gating = APART},
  };
  // clang-format on
  for (int i = 0; i < COUNT_OF(cases); ++i) check_moe(cases[i], test_directly);
}

static int64_t route_seldom(pair_to_route pair) {
  return (pair.token + pair.choice) % 67 == 0 || pair.token == 1024 ? route_evenly(pair) : -1;
}

// 1,024 tokens fill a GPU's chunk.
Test(moe, two_chunks) {
  check_moe((moe_case){"plain", 1030, 64, 3, 16, 8, 16, RESIDUAL, .route = route_seldom},
            test_directly);
}
