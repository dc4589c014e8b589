// Inputs whose results have no rounding error to hide behind.
#include <fenv.h>

#include "tests/kernels/matmul/call.h"
#include "tests/support/oracle.h"

TestSuite(matmul_exact, .init = test_require_backend);

static void set_all(const nbk_view *view, double value) {
  if (!view->dtype) return;
  const uint64_t code =
      oracle_code(view->dtype, value, NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN);
  for (int64_t i = 0; i < nbk_view_count(view); ++i) test_set(view, i, code);
}

static void check_both_ways(matmul_case which) {
  const weight_scheme *scheme = weight_scheme_named(which.scheme);
  const unsigned flags = which.flags | EXACT;
  for (int i = 0; i < (scheme->codes && works_in_place(scheme) ? 4 : 2); ++i) {
    which.x = i % 2 ? NBK_F16 : NBK_BF16;
    which.flags = flags | (i >= 2 ? IN_PLACE : 0);
    check_matmul(which, test_directly);
  }
}

// A step of 9 meets every place in a word of codes, and in a tile.
static void one_hot(const nbk_view *x) {
  set_all(x, 0);
  for (int64_t row = 0; row < x->shape[0]; ++row) set_value_at(x, row, row * 9 % x->shape[1], 1);
}

// Every finite code in every column. One that is not finite spoils its row, so it gets its own.
static void every_code(const test_weight *weight) {
  const nbk_view *codes = &weight->parts[CODES].expected;
  const int64_t count = INT64_C(1) << oracle_bits(codes->dtype);
  int64_t spare_row = count;
  for (int64_t code = 0; code < count; ++code) {
    if (!isfinite(oracle_double(codes->dtype, (uint64_t)code))) {
      set_code_at(codes, spare_row++, code % 16 * 9, (uint64_t)code);
      continue;
    }
    for (int64_t column = 0; column < codes->shape[1]; ++column)
      set_code_at(codes, (code + column) % count, column, (uint64_t)code);
  }
  const nbk_view *scales = &weight->parts[SCALES].expected;
  for (int64_t i = 0; i < nbk_view_count(scales); ++i)
    set_value_at(scales, i / scales->shape[1], i % scales->shape[1], ldexp(1, (int)(i % 7) - 3));
  set_all(&weight->parts[TENSOR_SCALE].expected, 4);
}

Test(matmul_exact, every_code) {
  for (const weight_scheme *scheme = weight_schemes; scheme->name; ++scheme) {
    const bool has_float_zeros = nbk_format_of(scheme->zero_points).kind == NBK_KIND_FLOAT;
    if (!scheme->codes || scheme->offsets || has_float_zeros) continue;
    check_both_ways((matmul_case){scheme->name, 16, (1 << oracle_bits(scheme->codes)) + 8, 144,
                                  .edit_weight = every_code, .edit_x = one_hot});
  }
  check_both_ways((matmul_case){"plain", 64, 33, 144, .edit_x = one_hot});
}

static void zero_scales(const test_weight *weight) {
  set_all(&weight->parts[SCALES].expected, 0);
  set_all(&weight->parts[OFFSETS].expected, 0);
}

static void codes_at_zero_points(const test_weight *weight) {
  const nbk_view *codes = &weight->parts[CODES].expected;
  const nbk_view *zero_points = &weight->parts[ZERO_POINTS].expected;
  for (int64_t row = 0; row < codes->shape[0]; ++row) {
    for (int64_t column = 0; column < codes->shape[1]; ++column) {
      const int64_t group = group_of_column(weight, column);
      set_code_at(codes, row, column, (uint64_t)(row * 37 + group * 11));
      set_value_at(zero_points, row, group, value_at(codes, row, column));
    }
  }
}

Test(matmul_exact, zeros) {
  for (const weight_scheme *scheme = weight_schemes; scheme->name; ++scheme) {
    if (scheme->scales && scheme->scales != NBK_F8_E8M0)
      check_both_ways((matmul_case){scheme->name, 3, 17, 200, .edit_weight = zero_scales});
  }
  const char *const names[] = {"i8 row zeros",  "u8 g128 zeros", "u8 act-order",  "i4 g64 zeros",
                               "i4 g128 zeros", "u4 g32 zeros",  "u4 g128 zeros", "u2 g64 zeros"};
  for (int i = 0; i < COUNT_OF(names); ++i)
    check_both_ways((matmul_case){names[i], 9, 33, 300, .edit_weight = codes_at_zero_points});
}

static void codes_of_64(const test_weight *weight) {
  set_all(&weight->parts[CODES].expected, 64);
  set_all(&weight->parts[SCALES].expected, 1);
}

// With those codes and 1024 columns, the sums run from -2^17 to 2^17, and fit f16 only at 2^15.
static void constant_rows(const nbk_view *x) {
  for (int64_t i = 0; i < nbk_view_count(x); ++i) {
    const int64_t row = i / x->shape[1];
    set_value_at(x, row, i % x->shape[1], (double)(row - 4) / 2);
  }
}

static void spoil_rows(const nbk_view *x) {
  constant_rows(x);
  set_value_at(x, 1, 700, NAN);
  set_value_at(x, 6, 3, -INFINITY);
}

Test(matmul_exact, overflow_and_nan_keep_to_their_rows) {
  matmul_case which = {
      "i8 row", 9, 20, 1024, .out = NBK_F16, .edit_weight = codes_of_64, .edit_x = constant_rows};
  check_both_ways(which);
  which.edit_x = spoil_rows;
  check_both_ways(which);
}

static nbk_status (*plain_run)(const test_call *, const nbk_exec *);

static nbk_status run_rounding_upward(const test_call *call, const nbk_exec *exec) {
  fesetround(FE_UPWARD);
  const nbk_status status = plain_run(call, exec);
  EXPECT(fegetround() == FE_UPWARD, "%s: the caller's rounding mode changed", call->label);
  fesetround(FE_TONEAREST);
  return status;
}

// Each result is one product, of a code and an f32 scale, so it shows how that was rounded.
Test(matmul_exact, callers_rounding_mode_is_ignored) {
  matmul_call call;
  matmul_call_init(&call, (matmul_case){"i8 row zeros", 16, 40, 144, EXACT, .edit_x = one_hot});
  plain_run = call.call.run;
  call.call.run = run_rounding_upward;
  test_directly(&call.call, 1);
  matmul_call_destroy(&call);
}
