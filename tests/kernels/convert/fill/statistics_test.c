// Whether the values have the distributions that their names promise, whatever the mapping is.
#include <stdlib.h>

#include "tests/kernels/convert/fill/call.h"
#include "tests/support/oracle.h"
#include "tests/support/tolerances.h"

TestSuite(fill_statistics, .init = test_require_backend);

enum { COUNT = 1 << 21, BINS = 256 };

static double *draw_values(fill_recipe recipe, int64_t count, uint64_t seed) {
  nbk_tensor codes = fill_on_backend(recipe, count, seed, 0);
  double *values = calloc((size_t)count, sizeof *values);
  nbk_view view;
  REQUIRE_OK(nbk_view_init(&view, values, NBK_F64, nbk_cpu(), 1, &count, NULL));
  REQUIRE_OK(nbk_cast(NULL, &view, &codes.view, NULL));
  nbk_tensor_destroy(&codes);
  return values;
}

static void expect_typical(double score, const char *what, nbk_dtype dtype) {
  cr_expect(fabs(score) <= STANDARD_ERRORS, "%s: %s is %g standard errors off",
            nbk_dtype_name(dtype), what, score);
}

// Pearson's test for equally likely bins, made normal as Wilson and Hilferty did.
static double evenness_score(const int64_t *counts, int bins) {
  double total = 0;
  double sum = 0;
  for (int i = 0; i < bins; ++i) total += (double)counts[i];
  for (int i = 0; i < bins; ++i) sum += pow((double)counts[i] - total / bins, 2) / (total / bins);
  const double variance = 2.0 / (9 * (bins - 1));
  return (cbrt(sum / (bins - 1)) - (1 - variance)) / sqrt(variance);
}

// The values should be independent and uniform in [0, 1]. Pairs of them fill a square evenly.
static void expect_uniform(const double *values, nbk_dtype dtype) {
  int64_t singles[BINS + 1] = {0};
  for (int i = 0; i < COUNT; ++i) ++singles[(int)(values[i] * BINS)];
  expect_typical(evenness_score(singles, BINS), "the histogram", dtype);
  for (int lag = 1; lag <= 16; lag *= 2) {
    int64_t pairs[BINS] = {0};
    for (int i = 0; i < COUNT; ++i) {
      if (!(i & lag)) ++pairs[(int)(values[i] * 16) % 16 * 16 + (int)(values[i + lag] * 16) % 16];
    }
    expect_typical(evenness_score(pairs, BINS), "the histogram of pairs", dtype);
  }
}

Test(fill_statistics, uniform_floats) {
  for (nbk_dtype dtype = NBK_F64; dtype <= NBK_F32; ++dtype) {
    double *values = draw_values((fill_recipe){UNIFORM, dtype, -3, 5}, COUNT, 1);
    for (int i = 0; i < COUNT; ++i) values[i] = (values[i] + 3) / 8;
    expect_uniform(values, dtype);
    free(values);
  }
}

// Rounding down would keep values in the interval too, but move the mean by 14 standard errors
// in bf16. Keeping 1 out moves it by a small part of one.
Test(fill_statistics, narrow_uniform_floats_are_centred_and_never_reach_high) {
  enum { MANY = 10000000 };
  for (nbk_dtype dtype = NBK_F16; dtype <= NBK_BF16; ++dtype) {
    double *values = draw_values((fill_recipe){UNIFORM, dtype, 0, 1}, MANY, 2);
    double least = 1;
    double greatest = 0;
    double sum = 0;
    for (int i = 0; i < MANY; ++i) {
      least = fmin(least, values[i]);
      greatest = fmax(greatest, values[i]);
      sum += values[i] - 0.5;
    }
    cr_expect_eq(least, 0x1p-17);
    cr_expect_eq(greatest, dtype == NBK_F16 ? 1 - 0x1p-11 : 1 - 0x1p-8);
    expect_typical(sum / sqrt(MANY / 12.0), "the mean", dtype);
    free(values);
  }
}

Test(fill_statistics, integers) {
  static const fill_recipe recipes[] = {
      {INTEGERS, NBK_I8, -128, 127}, {INTEGERS, NBK_I8, -127, 127}, {INTEGERS, NBK_U8, 3, 173},
      {INTEGERS, NBK_I4, -8, 7},     {INTEGERS, NBK_I4, -7, 7},     {INTEGERS, NBK_I16, -5, 58},
      {INTEGERS, NBK_BF16, -9, 90},  {INTEGERS, NBK_I64, -100, 99}};
  for (int i = 0; i < COUNT_OF(recipes); ++i) {
    const fill_recipe *recipe = &recipes[i];
    double *values = draw_values(*recipe, COUNT, 3);
    int64_t counts[BINS] = {0};
    for (int j = 0; j < COUNT; ++j) {
      REQUIRE(values[j] >= recipe->first && values[j] <= recipe->second, "%g is outside",
              values[j]);
      ++counts[(int)(values[j] - recipe->first)];
    }
    expect_typical(evenness_score(counts, (int)(recipe->second - recipe->first) + 1),
                   "the histogram", recipe->dtype);
    free(values);
  }
}

// With draws no longer than the format, one residue of three would be twice as likely.
Test(fill_statistics, integers_over_three_quarters_of_a_format) {
  for (nbk_dtype dtype = NBK_U8; dtype <= NBK_U64; ++dtype) {
    const fill_recipe recipe = {INTEGERS, dtype, 0, ldexpl(0.75, oracle_bits(dtype)) - 1};
    nbk_tensor codes = fill_on_backend(recipe, COUNT, 4, 0);
    int64_t counts[48] = {0};
    for (int i = 0; i < COUNT; ++i) ++counts[test_get(&codes.view, i) % 48];
    expect_typical(evenness_score(counts, 48), "the histogram of residues", dtype);
    nbk_tensor_destroy(&codes);
  }
}

Test(fill_statistics, normals) {
  static const nbk_dtype dtypes[] = {NBK_F64, NBK_F32, NBK_F16, NBK_BF16};
  for (int i = 0; i < COUNT_OF(dtypes); ++i) {
    double *values = draw_values((fill_recipe){NORMAL, dtypes[i], 0.5, 3}, COUNT, 5);
    double moments[3] = {0};
    double tail = 0;
    for (int j = 0; j < COUNT; ++j) {
      const double z = (values[j] - 0.5) / 3;
      moments[0] += z;
      moments[1] += z * z - 1;
      moments[2] += z * z * z * z - 3;
      tail += fabs(z) > 4;
      values[j] = erfc(-z / M_SQRT2) / 2;
    }
    const double usual_tail = COUNT * erfc(4 / M_SQRT2);
    expect_typical(moments[0] / sqrt(COUNT), "the mean", dtypes[i]);
    expect_typical(moments[1] / sqrt(2.0 * COUNT), "the variance", dtypes[i]);
    expect_typical(moments[2] / sqrt(96.0 * COUNT), "the fourth moment", dtypes[i]);
    expect_typical((tail - usual_tail) / sqrt(usual_tail), "the tail", dtypes[i]);
    // The values of a shorter format are too far apart for these bins.
    if (oracle_bits(dtypes[i]) >= 32) expect_uniform(values, dtypes[i]);
    free(values);
  }
}
