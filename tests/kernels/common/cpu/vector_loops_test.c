// Both instruction sets' inner loops. The matmul tests reach only the best one.
#include "cpp/kernels/common/cpu/vector_loops.h"
#include "tests/support/expect.h"
#include "tests/support/oracle.h"
#include "tests/support/random.h"

enum { MOST = 150, UNTOUCHED = 12345 };

// Small integers, so that every order of summation is exact.
static void fill(float *values, int count, uint64_t *random) {
  for (int i = 0; i < count; ++i) values[i] = (float)random_int(random, -50, 50);
}

static void check(const nbk_vector_loops *loops, int count, uint64_t random) {
  static nbk_quant_params quant_params;
  float levels[16];
  float x[MOST];
  float values[MOST + 1];
  uint8_t codes[MOST / 2];
  fill(levels, COUNT_OF(levels), &random);
  fill(x, MOST, &random);
  fill(quant_params.scales, MOST, &random);
  fill(quant_params.zero_points, MOST, &random);
  fill(quant_params.offsets, MOST, &random);
  for (int i = 0; i < COUNT_OF(codes); ++i) codes[i] = (uint8_t)random_bits(&random);
  const int group = random_int(&random, 1, 40);
  const int head = random_int(&random, 1, group);
  values[count] = UNTOUCHED;
  loops->look_up(values, codes, count, levels);
  loops->apply(values, count, head, group, &quant_params);
  double sum = 0;
  for (int i = 0; i < count; ++i) {
    const int own = (i + group - head) / group;
    const float level = levels[i % 2 ? codes[i / 2] / 16 : codes[i / 2] % 16];
    const float value = (level - quant_params.zero_points[own]) * quant_params.scales[own] +
                        quant_params.offsets[own];
    REQUIRE(values[i] == value, "value %d of %d, in groups of %d", i, count, group);
    sum += (double)value * x[i];
  }
  REQUIRE(values[count] == UNTOUCHED, "more than %d values were written", count);
  REQUIRE(loops->dot(values, x, count) == sum, "the dot product of %d", count);
}

static void check_widening(const nbk_vector_loops *loops, nbk_dtype dtype) {
  uint8_t codes[256 + 7];
  float values[COUNT_OF(codes)];
  for (int i = 0; i < COUNT_OF(codes); ++i) codes[i] = (uint8_t)i;
  loops->widen(values, codes, COUNT_OF(codes), nbk_format_of(dtype));
  for (int i = 0; i < COUNT_OF(codes); ++i) {
    const double right = oracle_double(dtype, codes[i]);
    REQUIRE(isnan(right) ? isnan(values[i]) : values[i] == right, "%s 0x%x is %g",
            nbk_dtype_name(dtype), codes[i], values[i]);
  }
}

Test(vector_loops, portable_and_best) {
  for (nbk_dtype dtype = NBK_F8_E4M3; dtype <= NBK_F8_E5M2FNUZ; ++dtype) {
    check_widening(nbk_vector_loops_portable(), dtype);
    check_widening(nbk_vector_loops_best(), dtype);
  }
  for (int count = 0; count <= MOST; ++count) {
    check(nbk_vector_loops_portable(), count, (uint64_t)count);
    check(nbk_vector_loops_best(), count, (uint64_t)count);
  }
}
