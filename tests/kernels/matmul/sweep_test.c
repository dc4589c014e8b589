// Schemes, shapes, options and layouts against the oracle.
#include "tests/kernels/matmul/call.h"
#include "tests/support/random.h"

TestSuite(matmul_sweep, .init = test_require_backend);

#define ANY_OF(random, array) ((array)[random_int(random, 0, COUNT_OF(array) - 1)])

static const nbk_dtype outputs[] = {NBK_F32, NBK_BF16, NBK_F16};

// One of each codec, and of each way to find a column's quant params.
static const char *const usual[] = {"plain",        "i4 g128",    "e4m3 blocks",
                                    "u4 g32 zeros", "i8 row",     "nvfp4",
                                    "u4 act-order", "table8 g64", "u4 g32 offsets"};

// Takes formats, and packed or in place, in turn.
static void check_in_turn(matmul_case which, uint64_t *turn) {
  which.seed = ++*turn;
  uint64_t random = which.seed;
  which.x = random_int(&random, 0, 1) ? NBK_F16 : NBK_BF16;
  if (!which.out) which.out = ANY_OF(&random, outputs);
  if (random_int(&random, 0, 1)) which.flags |= IN_PLACE;
  check_matmul(which, test_directly);
}

Test(matmul_sweep, every_scheme) {
  const matmul_case shapes[] = {{.m = 1, .n = 48, .k = 512},
                                {.m = 13, .n = 131, .k = 333, .x_at = PADDED, .weight_at = PADDED},
                                {.m = 27, .n = 19, .k = 1104, .flags = UP},
                                {.m = 50, .n = 33, .k = 273, .out = NBK_BF16}};
  uint64_t seed = 0;
  for (const weight_scheme *scheme = weight_schemes; scheme->name; ++scheme) {
    const int ways = scheme->codes && works_in_place(scheme) ? 4 : 2;
    for (int i = 0; i < COUNT_OF(shapes) * ways; ++i) {
      matmul_case which = shapes[i / ways];
      which.scheme = scheme->name;
      which.x = i % 2 ? NBK_F16 : NBK_BF16;
      which.flags |= i % ways >= 2 ? IN_PLACE : 0;
      which.seed = ++seed;
      check_matmul(which, test_directly);
    }
  }
}

Test(matmul_sweep, every_number_of_rows) {
  const int64_t edges[] = {4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 130};
  uint64_t turn = 0;
  for (int m = 1; m <= 64; ++m)
    check_in_turn((matmul_case){usual[m % COUNT_OF(usual)], m, 37, .k = 400}, &turn);
  for (int i = 0; i < COUNT_OF(usual); ++i) {
    for (int j = 0; j < COUNT_OF(edges); ++j)
      check_in_turn((matmul_case){usual[i], edges[j], 24, 272, .flags = j % 3 ? 0 : UP}, &turn);
  }
}

Test(matmul_sweep, tiny_odd_and_empty) {
  const int64_t shapes[][3] = {{1, 1, 1},    {2, 1, 15},   {3, 2, 17},  {1, 15, 2},  {9, 17, 63},
                               {2, 16, 65},  {5, 31, 127}, {1, 3, 129}, {2, 257, 8}, {1, 5, 1025},
                               {0, 16, 128}, {4, 0, 128},  {4, 19, 0},  {70, 3, 0},  {0, 0, 0}};
  uint64_t turn = 0;
  for (int i = 0; i < COUNT_OF(usual); ++i) {
    for (int j = 0; j < 2 * COUNT_OF(shapes); ++j) {
      const int64_t *shape = shapes[j / 2];
      matmul_case which = {usual[i], shape[0], shape[1], shape[2], .flags = j % 2 ? EVERY_STEP : 0};
      which.x_at = which.weight_at = (i + j) % 2 ? PADDED : DENSE;
      check_in_turn(which, &turn);
    }
  }
}

// A GPU shares out rows and columns by N, and keeps a ring of up to 8 steps for each warp.
Test(matmul_sweep, every_geometry) {
  // clang-format off
  const matmul_case cases[] = {
      {"plain", 1, 576, .k = 1536},           {"i4 g32", 5, 1536, 576, .flags = UP | NORM},
      {"u4 g128 zeros", 3, 576, .k = 11008},  {"i4 g128", 1, 11008, 576, .flags = UP},
      {"i8 row", 2, 50257, .k = 144},         {"i4 g128", 1, 50257, .k = 576},
      {"plain", 9, 50257, .k = 72},           {"nf4", 1, 3, .k = 50257},
      {"i4 g128", 1, 40, .k = 22016},         {"plain", 12, 33, .k = 20483},
      {"e4m3 blocks", 20, 20, .k = 21008},    {"nvfp4", 40, 17, 20496, .flags = UP},
      {"u4 act-order", 2, 24, 24000, .flags = NORM},
      {"u4 act-order offsets", 2, 5, .k = 25001},
      {"i4 g128", 16, 2048, .k = 2304},       {"e4m3 row", 33, 2049, .k = 1168},
      {"u4 g32 offsets", 7, 4096, .k = 1152}, {"plain", 17, 4097, .k = 712},
      {"mxfp4", 64, 4100, 288, .flags = UP},  {"i4 g128", 4, 2100, .k = 9344},
      {"i8 g32", 9, 8192, .k = 528},          {"u4 g128 zeros", 24, 8193, .k = 640},
      {"i4 g128", 2, 8200, .k = 2432},        {"table8 g64", 1, 16384, .k = 272},
      {"i4 g128", 33, 16385, .k = 384},       {"u4 g32 zeros", 10, 17500, .k = 1184},
      {"plain", 3, 18001, .k = 600},          {"e4m3 blocks", 17, 34100, 144, .flags = BIAS},
      {"i4 g128", 65, 35001, .k = 128},       {"nf4", 2, 70001, 64, .flags = UP | ACCUMULATE},
  };
  // clang-format on
  uint64_t turn = 0;
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    matmul_case which = cases[i];
    which.out = NBK_F32;
    check_in_turn(which, &turn);
  }
}

Test(matmul_sweep, every_step) {
  const unsigned steps[] = {0,    BIAS,         RESIDUAL,  ACCUMULATE, UP,
                            NORM, UP | UP_BIAS, UP | BIAS, EVERY_STEP, EVERY_STEP | ACCUMULATE};
  const int64_t tokens[] = {1, 7, 12, 30, 45, 70};
  uint64_t turn = 0;
  uint64_t random = 1;
  for (int i = 0; i < COUNT_OF(steps); ++i) {
    for (int j = 0; j < 4 * COUNT_OF(outputs); ++j) {
      matmul_case which = {
          ANY_OF(&random, usual), ANY_OF(&random, tokens), 41, 208, steps[i], j % 4,
          .out = outputs[j / 4]};
      if (which.m == 1) which.flags |= VECTOR;
      check_in_turn(which, &turn);
    }
  }
}

// Takes some sums past 7, which is gpt-oss's own limit.
static void enlarge_x(const nbk_view *x) { fill_floats(x, 4, 1); }

Test(matmul_sweep, every_activation_and_limit) {
  const int64_t tokens[] = {1, 19, 70, 300};
  const float limits[] = {0.75F, INFINITY, 0};
  uint64_t turn = 0;
  for (int i = 0; i < 2 * COUNT_OF(tokens); ++i) {
    matmul_case which = {
        i % 2 ? "plain" : "i4 g128",       tokens[i / 2], 41, 208, i % 3 ? BIAS : 0,
        .activation = NBK_ACTIVATION_RELU2};
    check_in_turn(which, &turn);
    which.activation = NBK_ACTIVATION_SOFT_CAP;
    which.limit = 0.75F;
    check_in_turn(which, &turn);
    which.flags |= i % 3 ? UP | UP_BIAS | RESIDUAL : UP;
    for (int j = 0; j < COUNT_OF(limits) * (NBK_ACTIVATION_SIGMOID + 1); ++j) {
      which.activation = j / COUNT_OF(limits);
      which.limit = limits[j % COUNT_OF(limits)];
      which.edit_x = which.limit == 0.75F ? NULL : enlarge_x;
      check_in_turn(which, &turn);
    }
  }
  check_matmul((matmul_case){"f32", 3, 41, 208, UP, NBK_ACTIVATION_SWIGLU_OAI, .limit = 0.75F},
               test_directly);
}

Test(matmul_sweep, every_placement) {
  uint64_t turn = 0;
  for (int i = 0; i < COUNT_OF(usual); ++i) {
    for (int j = 4; j < 4 * PLACEMENTS; ++j) {
      matmul_case which = {usual[i], 3 + 9 * (i % 3), 21 + i, .k = i % 2 ? 160 : 149};
      placement *const operands[] = {&which.x_at, &which.weight_at, &which.out_at, &which.rest_at};
      *operands[j % 4] = (placement)(j / 4);
      which.flags = j % 4 == 3 ? EVERY_STEP : j % 4 == 1 ? IN_PLACE : 0;
      check_in_turn(which, &turn);
    }
  }
}

static placement random_placement(uint64_t *random) {
  return (placement)random_int(random, 0, random_int(random, 0, 1) ? PADDED : PLACEMENTS - 1);
}

Test(matmul_sweep, random_cases) {
  int schemes = 0;
  while (weight_schemes[schemes].name) ++schemes;
  uint64_t turn = 0;
  uint64_t random = 2;
  for (int i = 0; i < (test_on_gpu() ? 6 : 3) * schemes; ++i) {
    matmul_case which = {.scheme = weight_schemes[i % schemes].name};
    which.m = random_int(&random, 1, i % 3 ? 12 : 80);
    which.n = random_int(&random, 1, i % 5 ? 70 : 600);
    which.k = random_int(&random, 1, which.n > 70 ? 300 : 2200);
    if (random_int(&random, 0, 1)) which.k = nbk_round_up(which.k, 16);
    which.flags = (unsigned)random_int(&random, 0, VECTOR - 1);
    which.flags &= (unsigned)random_int(&random, 0, VECTOR - 1);
    if (which.flags & UP_BIAS) which.flags |= UP;
    which.activation = random_int(&random, 0, 1) ? random_int(&random, 1, 3) : 0;
    which.x_at = random_placement(&random);
    which.weight_at = random_placement(&random);
    which.out_at = random_placement(&random);
    which.rest_at = random_placement(&random);
    check_in_turn(which, &turn);
  }
}
