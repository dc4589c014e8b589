// Both instruction sets' inner loops. The matmul tests reach only the best one.
#include "cpp/kernels/matmul/cpu_loops.h"
#include "tests/support/expect.h"
#include "tests/support/random.h"

enum { MOST = 150, UNTOUCHED = 12345 };

// Small integers, so that every order of summation is exact.
static void fill(float *values, int count, uint64_t *random) {
  for (int i = 0; i < count; ++i) values[i] = (float)random_int(random, -50, 50);
}

static void check(const nbk_matmul_loops *loops, int count, uint64_t random) {
  static nbk_factors factors;
  float levels[16];
  float x[MOST];
  float values[MOST + 1];
  uint8_t codes[MOST / 2];
  fill(levels, COUNT_OF(levels), &random);
  fill(x, MOST, &random);
  fill(factors.scales, MOST, &random);
  fill(factors.zero_points, MOST, &random);
  fill(factors.offsets, MOST, &random);
  for (int i = 0; i < COUNT_OF(codes); ++i) codes[i] = (uint8_t)random_bits(&random);
  const int group = random_int(&random, 1, 40);
  const int head = random_int(&random, 1, group);
  values[count] = UNTOUCHED;
  loops->look_up(values, codes, count, levels);
  loops->apply(values, count, head, group, &factors);
  double sum = 0;
  for (int i = 0; i < count; ++i) {
    const int own = (i + group - head) / group;
    const float level = levels[i % 2 ? codes[i / 2] / 16 : codes[i / 2] % 16];
    const float value =
        (level - factors.zero_points[own]) * factors.scales[own] + factors.offsets[own];
    REQUIRE(values[i] == value, "value %d of %d, in groups of %d", i, count, group);
    sum += (double)value * x[i];
  }
  REQUIRE(values[count] == UNTOUCHED, "more than %d values were written", count);
  REQUIRE(loops->dot(values, x, count) == sum, "the dot product of %d", count);
}

Test(matmul_loops, portable_and_best) {
  for (int count = 0; count <= MOST; ++count) {
    check(nbk_matmul_loops_portable(), count, (uint64_t)count);
    check(nbk_matmul_loops_best(), count, (uint64_t)count);
  }
}
