#include <limits.h>

#include "tests/support/expect.h"

static const int edges[] = {INT_MIN, INT_MIN + 1, -1000,       -9,          -8,     -7,
                            -2,      -1,          0,           1,           2,      6,
                            8,       1000,        INT_MAX - 7, INT_MAX - 1, INT_MAX};

static bool fits(double value) { return value >= INT_MIN && value <= INT_MAX; }

Test(arithmetic, division_agrees_with_real_numbers) {
  for (int i = 0; i < COUNT_OF(edges) * COUNT_OF(edges); ++i) {
    const int a = edges[i / COUNT_OF(edges)];
    const int b = edges[i % COUNT_OF(edges)];
    if (b == 0) continue;
    const double quotient = (double)a / b;
    const double rounded = ceil(a / fabs((double)b)) * fabs((double)b);
    if (fits(quotient)) {
      REQUIRE(nbk_div_floor(a, b) == floor(quotient), "floor of %d / %d", a, b);
      REQUIRE(nbk_div_ceil(a, b) == ceil(quotient), "ceiling of %d / %d", a, b);
    }
    if (fits(rounded)) REQUIRE(nbk_round_up(a, b) == rounded, "%d up to a multiple of %d", a, b);
  }
}

Test(arithmetic, near_the_limits_of_64_bits) {
  cr_expect_eq(nbk_div_ceil(UINT64_MAX, 2U), UINT64_C(1) << 63);
  cr_expect_eq(nbk_div_ceil(INT64_MAX, 2), INT64_C(1) << 62);
  cr_expect_eq(nbk_div_floor(INT64_MIN + 1, 2), INT64_MIN / 2);
  cr_expect_eq(nbk_round_up(UINT64_MAX - 4, 5U), UINT64_MAX);
  cr_expect_eq(nbk_lcm(INT64_C(1) << 62, INT64_C(1) << 61), INT64_C(1) << 62);
  cr_expect_eq(nbk_gcd(INT64_MIN, 6), 2);
}

Test(arithmetic, variadic) {
  cr_expect_eq(nbk_min(3), 3);
  cr_expect_eq(nbk_min(8, 7, 6, 5, -4, 3, 2, 1), -4);
  cr_expect_eq(nbk_max(1, INT64_C(1) << 40, -2), INT64_C(1) << 40);
  cr_expect_eq(nbk_max(1, 2.5F), 2.5F);
  cr_expect_eq(nbk_min((uint8_t)200, (size_t)300), 200);
  cr_expect(isnan(nbk_min(1.0, NAN, 0.0)) && isnan(nbk_max(NAN, 1.0F)));
  cr_expect_eq(nbk_gcd(-12, 18, 27), 3);
  cr_expect_eq(nbk_gcd(-5), 5);
  cr_expect_eq(nbk_gcd(0, 0), 0);
  cr_expect_eq(nbk_lcm(-4, 6, 10), 60);
  cr_expect_eq(nbk_lcm(7, 0), 0);
}

static int count_call(int *calls) { return ++*calls; }

Test(arithmetic, arguments_are_evaluated_once) {
  int first = 0;
  int second = 0;
  cr_assert_eq(nbk_max(count_call(&first), nbk_div_ceil(count_call(&second), 1)), 1);
  cr_assert(first == 1 && second == 1);
}
