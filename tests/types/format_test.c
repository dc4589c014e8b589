#include <float.h>

#include "tests/support/expect.h"
#include "tests/support/oracle.h"

Test(format, ids_and_names_never_change) {
  static const char *const names[] = {
      "none",    "f64",         "f32",         "tf32",    "f16",     "bf16",    "f8_e4m3",
      "f8_e5m2", "f8_e4m3fnuz", "f8_e5m2fnuz", "f6_e2m3", "f6_e3m2", "f4_e2m1", "f8_e8m0",
      "i2",      "i4",          "i8",          "i16",     "i32",     "i64",     "u1",
      "u2",      "u4",          "u8",          "u16",     "u32",     "u64"};
  cr_assert_eq(COUNT_OF(names), NBK_DTYPE_END);
  for (nbk_dtype dtype = 0; dtype < NBK_DTYPE_END; ++dtype) {
    cr_expect_str_eq(nbk_dtype_name(dtype), names[dtype]);
    cr_expect_eq(nbk_dtype_from_name(names[dtype]), dtype);
    cr_expect_eq(nbk_dtype_bits(dtype), oracle_bits(dtype));
  }
}

Test(format, look_ups) {
  cr_expect_eq(nbk_int_dtype(4, true), NBK_I4);
  cr_expect_eq(nbk_int_dtype(64, false), NBK_U64);
  cr_expect_eq(nbk_int_dtype(1, false), NBK_U1);
  cr_expect_eq(nbk_float_dtype(4, 3), NBK_F8_E4M3);
  cr_expect_eq(nbk_float_dtype(5, 2), NBK_F8_E5M2);
  cr_expect_eq(nbk_float_dtype(8, 10), NBK_TF32);
  cr_expect_eq(nbk_float_dtype(8, 0), NBK_F8_E8M0);
}

Test(format, look_ups_that_match_nothing) {
  cr_expect_eq(nbk_int_dtype(1, true), NBK_DTYPE_NONE);
  cr_expect_eq(nbk_int_dtype(3, false), NBK_DTYPE_NONE);
  cr_expect_eq(nbk_float_dtype(0, 0), NBK_DTYPE_NONE);
  cr_expect_eq(nbk_dtype_from_name("f8"), NBK_DTYPE_NONE);
  cr_expect_eq(nbk_dtype_from_name("f16x"), NBK_DTYPE_NONE);
  cr_expect_eq(nbk_dtype_from_name(NULL), NBK_DTYPE_NONE);
  cr_expect_eq(nbk_dtype_bits(-1), 0);
}

Test(format, limits_of_short_formats_are_those_of_their_codes) {
  for (nbk_dtype dtype = 1; dtype < NBK_DTYPE_END; ++dtype) {
    if (oracle_bits(dtype) > 16) continue;
    long double lowest = INFINITY;
    long double max = 0;
    long double min_positive = INFINITY;
    for (uint64_t code = 0; code >> oracle_bits(dtype) == 0; ++code) {
      const long double value = oracle_value(dtype, code);
      if (!isfinite(value)) continue;
      lowest = fminl(lowest, value);
      max = fmaxl(max, value);
      if (value > 0) min_positive = fminl(min_positive, value);
    }
    const nbk_limits limits = nbk_limits_of(nbk_format_of(dtype));
    cr_expect(limits.lowest == lowest && limits.max == max && limits.min_positive == min_positive,
              "%s", nbk_dtype_name(dtype));
  }
}

Test(format, limits_of_long_formats) {
  const nbk_limits f64 = nbk_limits_of(nbk_format_of(NBK_F64));
  const nbk_limits f32 = nbk_limits_of(nbk_format_of(NBK_F32));
  const nbk_limits tf32 = nbk_limits_of(nbk_format_of(NBK_TF32));
  cr_expect_arr_eq(&f64, (&(nbk_limits){-DBL_MAX, DBL_MAX, DBL_MIN, DBL_TRUE_MIN, DBL_EPSILON}),
                   sizeof f64);
  cr_expect_arr_eq(&f32, (&(nbk_limits){-FLT_MAX, FLT_MAX, FLT_MIN, FLT_TRUE_MIN, FLT_EPSILON}),
                   sizeof f32);
  cr_expect_arr_eq(&tf32, (&(nbk_limits){-0x1.FFCp127, 0x1.FFCp127, FLT_MIN, 0x1p-136, 0x1p-10}),
                   sizeof tf32);
  cr_expect_eq(nbk_int_min(nbk_format_of(NBK_I64)), INT64_MIN);
  cr_expect_eq(nbk_int_max(nbk_format_of(NBK_I64)), INT64_MAX);
  cr_expect_eq(nbk_int_max(nbk_format_of(NBK_U64)), UINT64_MAX);
}

Test(format, long_integers_round_once) {
  // Just above a tie of the target, by less than an f64 can hold.
  const nbk_format u64 = nbk_format_of(NBK_U64);
  const uint64_t top = UINT64_C(1) << 63;
  cr_expect_eq(nbk_convert(nbk_format_of(NBK_BF16), u64, top + (top >> 8) + 1, 0, 0), 0x5F01);
  cr_expect_eq(nbk_convert(nbk_format_of(NBK_BF16), u64, top + (top >> 8), 0, 0), 0x5F00);
  cr_expect_eq(nbk_convert(nbk_format_of(NBK_F32), u64, top + (top >> 24) + 1, 0, 0), 0x5F000001);
}

Test(format, a_sign_extended_code_reads_as_itself) {
  cr_expect_eq(nbk_decode(nbk_format_of(NBK_I8), (uint32_t)-1), -1);
  cr_expect_eq(nbk_decode_wide(nbk_format_of(NBK_I32), (uint64_t)-5), (uint64_t)-5);
}
