#include "cpp/kernels/common/cpu/vector_loops.h"

#include <nibkern/types/arithmetic.h>

// Separate sums, which a compiler may keep in vectors without reordering any.
enum { SUMS = 16 };

static void look_up(float *values, const uint8_t *codes, int64_t count, const float *levels) {
  for (int64_t i = 0; i < count; ++i) values[i] = levels[codes[i / 2] >> i % 2 * 4 & 0xF];
}

static void widen(float *values, const uint8_t *codes, int64_t count, nbk_format format) {
  nbk_cpu_codec_portable()->decode(format.dtype, values, codes, count);
}

static void apply(float *values, int64_t count, int64_t head, int64_t group,
                  const nbk_quant_params *quant_params) {
  for (int64_t i = 0, index = 0; i < count; ++index) {
    const nbk_group own = nbk_group_at(quant_params, index);
    for (const int64_t end = nbk_min(head + index * group, count); i < end; ++i)
      values[i] = nbk_value_of(own, values[i]);
  }
}

static float dot(const float *a, const float *b, int64_t count) {
  float sums[SUMS] = {0};
  int64_t i = 0;
  for (; i + SUMS <= count; i += SUMS) {
    for (int lane = 0; lane < SUMS; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  float sum = 0;
  for (; i < count; ++i) sum += a[i] * b[i];
  for (int lane = 0; lane < SUMS; ++lane) sum += sums[lane];
  return sum;
}

const nbk_vector_loops *nbk_vector_loops_portable(void) {
  static const nbk_vector_loops portable = {look_up, widen, apply, dot};
  return &portable;
}
