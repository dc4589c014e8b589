// nbk_matmul_quantized: x and the weight both in fp8.
#include "tests/kernels/matmul/call.h"

TestSuite(matmul_fp8, .init = test_require_backend);
TestSuite(matmul_fp8_sweep, .init = test_require_backend);
TestSuite(matmul_fp8_bits, .init = test_require_backend);
TestSuite(matmul_fp8_refusal, .init = test_require_backend);

static const char *const schemes[] = {"e4m3 tensor", "e4m3 row", "e4m3 blocks", "e4m3 blocks e8m0"};
static const int64_t groups[][2] = {{1, 0}, {1, 128}, {0, 0}, {1, 256}, {0, 128}};
static const nbk_dtype floats[] = {NBK_F32, NBK_BF16, NBK_F16};

// Takes schemes and formats in turn.
static matmul_case varied(matmul_case which, int turn) {
  which.scheme = schemes[turn % COUNT_OF(schemes)];
  which.x_scales = floats[turn / 2 % 3];
  memcpy(which.x_group, groups[turn % COUNT_OF(groups)], sizeof which.x_group);
  which.flags |= turn / 4 % 2 ? IN_PLACE : 0;
  which.seed = (uint64_t)turn;
  return which;
}

Test(matmul_fp8, small_calls) {
  const int64_t tokens[] = {1, 20, 50, 130};
  for (int i = 0; i < 2 * COUNT_OF(tokens); ++i) {
    const matmul_case which = {
        .m = tokens[i / 2], .n = 35, .k = i % 2 ? 299 : 304, .flags = i % 3 ? 0 : UP | RESIDUAL};
    check_matmul(varied(which, i), test_directly);
  }
}

Test(matmul_fp8, split_k) {
  for (int i = 0; i < 4; ++i) {
    const matmul_case which = {.m = 1 + 23 * i, .n = 35, .k = i % 2 ? 4112 : 2192};
    check_matmul(varied(which, 4 + i), test_directly);
  }
}

Test(matmul_fp8_sweep, every_scheme_step_and_placement) {
  const int64_t shapes[][3] = {{1, 48, 512}, {17, 131, 333}, {70, 260, 400}, {150, 19, 1104},
                               {3, 1, 1},    {5, 19, 0},     {0, 16, 128}};
  const unsigned steps[] = {0, BIAS | RESIDUAL, UP | UP_BIAS | BIAS, ACCUMULATE, CONSTANT, VECTOR};
  for (int i = 0; i < 240; ++i) {
    const int64_t *shape = shapes[i % COUNT_OF(shapes)];
    matmul_case which = {NULL,
                         shape[0],
                         shape[1],
                         shape[2],
                         steps[i % COUNT_OF(steps)],
                         i / 5 % 4,
                         .out = floats[i / 7 % 3],
                         .x_at = i / 3 % PLACEMENTS,
                         .weight_at = i / 11 % PLACEMENTS,
                         .out_at = i / 13 % PLACEMENTS,
                         .rest_at = i / 2 % PLACEMENTS};
    if (which.flags & VECTOR) which.m = 1;
    check_matmul(varied(which, i), i % 40 ? test_directly : test_every_way);
  }
}

static void fill_small_integers(const nbk_view *codes, int64_t salt) {
  for (int64_t row = 0; row < codes->shape[0]; ++row) {
    for (int64_t column = 0; column < codes->shape[1]; ++column)
      set_value_at(codes, row, column, (double)((row * 31 + column * (column + salt)) % 5 - 2));
  }
}

static void make_x_whole(const nbk_view *x) { fill_small_integers(x, 1); }

static void make_weight_whole(const test_weight *weight) {
  fill_small_integers(&weight->parts[CODES].expected, 7);
}

// The tolerance of fp8 sums could hide a lost column. Small integers sum exactly, so here only the
// scales' rounding is allowed.
Test(matmul_fp8_sweep, no_column_is_lost) {
  for (int i = 0; i < 8; ++i) {
    const matmul_case which = {.m = 9 + 20 * i,
                               .n = 40,
                               .k = 4000 + i,
                               .flags = WHOLE_CODES,
                               .edit_weight = make_weight_whole,
                               .edit_x = make_x_whole};
    check_matmul(varied(which, i), test_directly);
  }
}

Test(matmul_fp8_bits, alone_in_every_batch_and_at_any_alignment) {
  const int64_t batches[][2] = {{0, 1}, {77, 16}, {50, 17}, {90, 33}, {5, 65}, {100, 129}};
  // The last two have split-K, which the batch puts in a cluster or in one block.
  const int64_t shapes[][2] = {{150, 656}, {17000, 656}, {1100, 4240}, {4500, 2192}};
  for (int i = 0; i < (test_on_gpu() ? 12 : 8); ++i) {
    const int64_t *shape = shapes[!test_on_gpu() ? 0 : i < 8 ? i % 2 : 2 + i % 2];
    matmul_case which = varied(
        (matmul_case){.m = 300, .n = shape[0], .k = shape[1], .flags = i % 3 ? 0 : UP | RESIDUAL},
        i < 8 ? i : 3 * i);
    matmul_call call;
    matmul_call_init(&call, which);
    test_directly(&call.call, 1);
    for (int j = 0; j < COUNT_OF(batches); ++j)
      expect_same_in_batch(&call, batches[j][0], batches[j][1], 1);
    which.x_at = which.weight_at = SHIFTED + i % (PLACEMENTS - SHIFTED);
    matmul_call other;
    matmul_call_init(&other, which);
    test_directly(&other.call, 1);
    expect_same_rows(&call, &other.out.expected, 0, other.call.label);
    matmul_call_destroy(&other);
    matmul_call_destroy(&call);
  }
}

static void expect_refused(matmul_case which, const char *words) {
  which.m = 4;
  which.n = 16;
  which.k = 256;
  if (!which.scheme) which.scheme = "e4m3 row";
  if (!which.x_scales) which.x_scales = NBK_F32;
  matmul_call call;
  matmul_call_init(&call, which);
  EXPECT_REFUSAL(call.call.run(&call.call, NULL), NBK_UNSUPPORTED, words);
  matmul_call_destroy(&call);
}

Test(matmul_fp8_refusal, other_schemes) {
  expect_refused((matmul_case){"i8 row", .flags = 0}, "weight is i8, and must be f8_e4m3");
  expect_refused((matmul_case){"mxfp8", .flags = 0}, "weight has a scale for each 32 columns");
  expect_refused((matmul_case){"e4m3 g64 zeros", .flags = 0}, "weight has zero points");
  expect_refused((matmul_case){.x = NBK_I8}, "x is i8, and must be f8_e4m3");
  expect_refused((matmul_case){.x_group = {1, 64}}, "x has a scale for each 64 columns");
  expect_refused((matmul_case){.x_scales = NBK_F8_E8M0},
                 "x->scales is f8_e8m0, and must be f32, f16 or bf16");
  expect_refused((matmul_case){.flags = NORM}, "normalise x first");
  EXPECT_REFUSAL(nbk_matmul_quantized(NULL, NULL, NULL, NULL, NULL), NBK_INVALID, "weight is NULL");
}
