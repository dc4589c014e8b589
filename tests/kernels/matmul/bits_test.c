// A row's bits, which nothing but its own data may change.
#include "tests/kernels/matmul/call.h"

TestSuite(matmul_bits, .init = test_require_backend);

// After a check against the oracle, the expected view of `out` holds the bits that the op gave.
static void start(matmul_call *call, matmul_case which) {
  matmul_call_init(call, which);
  test_directly(&call->call, 1);
}

Test(matmul_bits, alone_and_in_every_batch) {
  // clang-format off
  const matmul_case cases[] = {
      {"plain", .n = 40, .k = 2500},
      {"plain", .n = 33, .k = 1111, EVERY_STEP, NBK_ACTIVATION_SILU, .x = NBK_F16},
      {"i4 g128", .n = 48, .k = 4224},
      {"u4 g128 zeros", .n = 40, .k = 2304, EVERY_STEP, NBK_ACTIVATION_GELU, .x = NBK_F16},
      {"u4 g32 offsets", .n = 24, .k = 2208, UP | BIAS, NBK_ACTIVATION_GELU_TANH},
      {"u4 act-order", .n = 24, .k = 1300, NORM | RESIDUAL},
      {"nvfp4", .n = 20, .k = 2080, BIAS, .x = NBK_F16},
      {"e4m3 blocks", .n = 130, .k = 1152, IN_PLACE},
      {"u8 row float zeros", .n = 20, .k = 2100, IN_PLACE | UP},
      {"table8 g64", .n = 17, .k = 1280, NORM},
      {"i4 g128", .n = 2100, .k = 1152},
      {"i8 row", .n = 4200, .k = 640, IN_PLACE},
      {"i4 g128", .n = 8300, .k = 384},
      {"i4 g32", .n = 17500, .k = 160},
  };
  // clang-format on
  const int64_t batches[][2] = {{0, 1},   {77, 1},  {3, 4},   {60, 5},  {1, 8},  {100, 9},
                                {13, 16}, {50, 17}, {31, 32}, {90, 33}, {5, 64}, {65, 65}};
  for (int i = 0; i < COUNT_OF(cases); ++i) {
    matmul_case which = cases[i];
    // Only a GPU's order of summation depends on N.
    if (which.n > 1000 && !test_on_gpu()) continue;
    which.m = 130;
    which.seed = (uint64_t)i;
    matmul_call call;
    start(&call, which);
    for (int j = 0; j < COUNT_OF(batches); ++j)
      expect_same_in_batch(&call, batches[j][0], batches[j][1], 1);
    matmul_call_destroy(&call);
  }
}

static void compare(const matmul_call *reference, matmul_case which) {
  matmul_call other;
  start(&other, which);
  expect_same_rows(reference, &other.out.expected, 0, other.call.label);
  matmul_call_destroy(&other);
}

Test(matmul_bits, any_strides_alignment_and_flags) {
  const char *const names[] = {"plain", "e4m3 row", "i8 g16 offsets", "u4 g128 zeros", "i4 g24"};
  for (int i = 0; i < 2 * COUNT_OF(names); ++i) {
    matmul_case which = {names[i / 2], 5, 19, 1200, IN_PLACE | (i % 2 ? EVERY_STEP : 0), .seed = 1};
    matmul_call dense;
    start(&dense, which);
    for (placement where = PADDED; where < PLACEMENTS; ++where) {
      which.x_at = which.weight_at = which.out_at = which.rest_at = where;
      which.flags ^= CONSTANT;
      compare(&dense, which);
    }
    matmul_call_destroy(&dense);
  }
}

// The CPU has one thread, and nothing to race.
Test(matmul_bits, racing_sums) {
  matmul_call call;
  start(&call, (matmul_case){"i4 g128", 8, 512, 256, .x = NBK_F16});
  expect_same_in_batch(&call, 0, 8, test_on_gpu() ? 1000 : 10);
  matmul_call_destroy(&call);
}
