// Schemes, shapes, options and layouts against the oracle. A case begins with its scheme, then T,
// k, the routed experts, K, W and N.
#include "tests/kernels/moe/call.h"
#include "tests/support/op.h"
#include "tests/support/random.h"

TestSuite(moe_sweep, .init = test_require_backend);

static const char *kind(int index) {
  int count = 0;
  while (moe_kinds[count]) ++count;
  return moe_kinds[index % count];
}

// Takes formats in turn.
static void check_in_turn(moe_case which, uint64_t *turn) {
  which.seed = ++*turn;
  uint64_t random = which.seed;
  if (!which.x) which.x = random_int(&random, 0, 1) ? NBK_F16 : NBK_BF16;
  if (!which.out) which.out = float_formats[random_int(&random, 0, 2)];
  check_moe(which, test_directly);
}

static void check_every_scheme(moe_case which) {
  uint64_t turn = 0;
  for (int i = 0; weight_schemes[i / 2].name; ++i) {
    which.scheme = weight_schemes[i / 2].name;
    which.x = i % 2 ? NBK_F16 : NBK_BF16;
    which.out = NBK_F32;
    which.gating = (i / 2 + i % 2 * 2 + which.tokens) % GATINGS;
    check_in_turn(which, &turn);
  }
}

Test(moe_sweep, every_scheme_for_few_tokens) {
  check_every_scheme((moe_case){NULL, 2, 2, 3, 512, 256, 48, .activation = NBK_ACTIVATION_SILU});
  check_every_scheme((moe_case){NULL, 19, 2, 3, 333, 131, 37, .stack_at = PADDED});
}

Test(moe_sweep, every_scheme_for_many_tokens) {
  check_every_scheme((moe_case){NULL, 70, 2, 2, 273, 139, 33, .route = route_evenly});
}

Test(moe_sweep, up_and_down_in_different_schemes) {
  uint64_t turn = 0;
  for (int i = 0; moe_kinds[i / 4]; ++i) {
    check_in_turn((moe_case){kind(i / 4), i % 2 ? 60 : 6, 2, 3, 200, 150, 24,
                             .down_scheme = kind(i / 4 + 1 + i % 4 * 3)},
                  &turn);
  }
}

// With one choice and one expert, that expert has exactly T tokens. Among 16 experts, the same
// tokens are few on average.
Test(moe_sweep, every_number_of_tokens_for_an_expert) {
  const int64_t edges[] = {31,  32,  33,  47,  48,  49,  63,  64,  65,  72,
                           127, 128, 129, 159, 160, 161, 224, 225, 289, 321};
  uint64_t turn = 0;
  for (int i = 0; i < 2 * (26 + COUNT_OF(edges)); ++i) {
    const int64_t tokens = i / 2 < 26 ? i / 2 + 1 : edges[i / 2 - 26];
    check_in_turn((moe_case){kind(i), tokens, 1, i % 2 ? 16 : 1, 144, 24, 20,
                             .route = route_to_the_last, .out = NBK_F32},
                  &turn);
  }
}

Test(moe_sweep, tiny_and_odd) {
  const int64_t shapes[][3] = {{1, 1, 1},   {15, 7, 2},   {17, 9, 15},   {63, 17, 17},
                               {65, 65, 1}, {129, 1, 31}, {8, 161, 321}, {1025, 3, 5}};
  uint64_t turn = 0;
  for (int i = 0; i < 8 * COUNT_OF(shapes); ++i) {
    const int64_t *shape = shapes[i / 8];
    check_in_turn((moe_case){kind(i), i % 2 ? 50 : 3, 2, 3, shape[0], shape[1], shape[2],
                             i % 3 ? 0 : EVERY_STEP, .gating = i / 2 % GATINGS},
                  &turn);
  }
}

// A GPU sizes its work tiles by the rows, and by how many experts have tokens.
Test(moe_sweep, every_number_of_row_tiles) {
  const int32_t experts[] = {8, 140, 300};
  uint64_t turn = 0;
  for (int tiles = 1; tiles <= 34; tiles += test_on_gpu() ? 1 : 16) {
    for (int i = 0; i < 2 * COUNT_OF(experts); ++i) {
      const bool is_up = i % 2;
      check_in_turn(
          (moe_case){tiles % 2 ? "i4 g32" : "plain", experts[i / 2] / 4, 8, experts[i / 2], 16,
                     is_up ? 8 * tiles - i : 16, is_up ? 16 : 16 * tiles - i, .flags = AT_ONCE},
          &turn);
    }
  }
}

// Takes some sums past 7, which is gpt-oss's own limit.
static void enlarge_x(const moe_call *call) { fill_floats(&call->x.expected, 3, call->which.seed); }

Test(moe_sweep, every_activation_and_limit) {
  const float limits[] = {0, 0.75F, INFINITY};
  uint64_t turn = 0;
  for (nbk_activation activation = 0; activation <= NBK_ACTIVATION_SIGMOID; ++activation) {
    for (int i = 0; i < 2 * COUNT_OF(limits); ++i) {
      moe_case which = {i % 3 ? "plain" : "mxfp4",
                        i % 2 ? 60 : 5,
                        2,
                        3,
                        96,
                        40,
                        24,
                        i % 4 ? BIASES : 0,
                        activation,
                        i % 3,
                        limits[i / 2],
                        .x = NBK_BF16,
                        .out = NBK_F32,
                        .edit_inputs = enlarge_x};
      check_in_turn(which, &turn);
      which.gating = UNGATED;
      if (which.limit == 0 && activation != NBK_ACTIVATION_SWIGLU_OAI) check_in_turn(which, &turn);
    }
  }
}

Test(moe_sweep, every_step) {
  const unsigned steps[] = {GATE_BIAS,
                            UP_BIAS,
                            DOWN_BIAS,
                            RESIDUAL,
                            NORM,
                            SHARED_GATE,
                            WIDE_IDS,
                            OVER_RESIDUAL,
                            OVER_X,
                            OVER_X | RESIDUAL,
                            OVER_X | OVER_RESIDUAL,
                            EVERY_STEP,
                            EVERY_STEP | OVER_X | OVER_RESIDUAL};
  const int64_t tokens[] = {1, 12, 30, 90};
  uint64_t turn = 0;
  for (int i = 0; i < COUNT_OF(steps) * COUNT_OF(tokens); ++i) {
    check_in_turn((moe_case){kind(i), tokens[i % COUNT_OF(tokens)], 2, 4, 136, 41, 50,
                             steps[i / COUNT_OF(tokens)], NBK_ACTIVATION_SILU,
                             i % 3 ? JOINED : UNGATED, .shared = 1 + i % 2},
                  &turn);
  }
}

Test(moe_sweep, every_placement) {
  uint64_t turn = 0;
  for (int i = 8; i < 8 * PLACEMENTS; ++i) {
    moe_case which = {kind(i),
                      i % 2 ? 70 : 7,
                      3,
                      4,
                      i % 3 ? 160 : 149,
                      24,
                      i % 5 ? 32 : 21,
                      EVERY_STEP | (i % 3 ? 0 : WIDE_IDS),
                      .shared = 1};
    placement *const operands[] = {&which.x_at, &which.stack_at, &which.out_at, &which.rest_at};
    *operands[i / 2 % 4] = (placement)(i / 8);
    check_in_turn(which, &turn);
  }
}

Test(moe_sweep, the_most_experts_and_choices) {
  // clang-format off
  const moe_case cases[] = {
      {"i4 g32", 1, 8, 1024, 32, 16, 16, .flags = AT_ONCE | BIASES},
      {"plain", 300, 8, 1024, 32, 16, 16, AT_ONCE, .route = route_with_padding},
      {"mxfp4", 340, 64, 1024, 32, 32, 16, AT_ONCE | EVERY_STEP, .shared = 64, .x = NBK_BF16},
      {"i8 row", 3, 64, 1024, 32, 8, 16, AT_ONCE | SHARED_GATE, .shared = 64},
      {"i8 row", 40, 8, 1024, 32, 8, 16, AT_ONCE, .route = route_to_the_last},
      {"i8 row", 40, 64, 512, 32, 8, 16, AT_ONCE, .first_expert = 3000, .all_experts = 4096},
  };
  // clang-format on
  uint64_t turn = 0;
  for (int i = 0; i < COUNT_OF(cases); ++i) check_in_turn(cases[i], &turn);
}

// Ranks make an expert's weights from its id, and draw the same x and routing as the whole.
Test(moe_sweep, ranks_add_up_to_the_whole) {
  const int32_t starts[] = {0, 3, 4, 8};
  for (int64_t tokens = 6; tokens < 200; tokens *= 20) {
    moe_case which = {"u4 g32 zeros",
                      tokens,
                      3,
                      8,
                      96,
                      64,
                      40,
                      NORM,
                      NBK_ACTIVATION_SILU,
                      .all_experts = 8,
                      .route = route_with_padding};
    moe_call whole;
    moe_call_init(&whole, which);
    test_directly(&whole.call, 1);
    test_estimate *rest = whole.out.estimates;
    for (int rank = 0; rank + 1 < COUNT_OF(starts); ++rank) {
      which.first_expert = starts[rank];
      which.routed = starts[rank + 1] - starts[rank];
      moe_call part;
      moe_call_init(&part, which);
      test_directly(&part.call, 1);
      for (int64_t i = 0; i < tokens * which.n; ++i)
        rest[i].value -= value_at(&part.out.expected, i / which.n, i % which.n);
      moe_call_destroy(&part);
    }
    for (int64_t i = 0; i < tokens * which.n; ++i) {
      REQUIRE(fabs(rest[i].value) <= rest[i].bound, "%s: the ranks miss element %d by %g",
              whole.call.label, (int)i, rest[i].value);
    }
    moe_call_destroy(&whole);
  }
}

static placement random_placement(uint64_t *random) {
  return (placement)random_int(random, 0, random_int(random, 0, 1) ? PADDED : PLACEMENTS - 1);
}

Test(moe_sweep, random_cases) {
  router *const routers[] = {route_evenly, route_skewed, route_with_padding, route_to_the_last};
  uint64_t turn = 0;
  uint64_t random = 2;
  for (int i = 0; i < (test_on_gpu() ? 400 : 60); ++i) {
    moe_case which = {kind(i), .down_scheme = kind(random_int(&random, 0, 99)), .x = NBK_BF16};
    which.tokens = random_int(&random, 1, i % 3 ? 30 : 200);
    which.choices = random_int(&random, 1, 5);
    which.routed = random_int(&random, 1, 12);
    which.shared = random_int(&random, 0, 1) * random_int(&random, 0, 3);
    which.first_expert = i % 4 ? 0 : random_int(&random, 0, 4);
    which.all_experts = i % 4 ? 0 : which.first_expert + which.routed + random_int(&random, 0, 4);
    which.k = random_int(&random, 1, i % 7 ? 200 : 1300);
    which.width = random_int(&random, 1, i % 5 || which.k > 200 ? 70 : 700);
    which.n = random_int(&random, 1, 150);
    which.flags = (unsigned)random_int(&random, 0, AT_ONCE - 1);
    which.flags &= (unsigned)random_int(&random, 0, AT_ONCE - 1);
    which.gating = (gating)random_int(&random, 0, GATINGS - 1);
    which.activation = random_int(&random, 0, NBK_ACTIVATION_RELU2);
    which.route = routers[random_int(&random, 0, COUNT_OF(routers) - 1)];
    which.x_at = random_placement(&random);
    which.stack_at = random_placement(&random);
    which.out_at = random_placement(&random);
    which.rest_at = random_placement(&random);
    // Only a square can overflow f16.
    if (which.activation != NBK_ACTIVATION_RELU2) which.x = 0;
    check_in_turn(which, &turn);
  }
}
