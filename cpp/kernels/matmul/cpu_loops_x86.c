// The loops for CPUs with AVX2 and FMA, chosen at run time so that one binary serves all.
#include "cpp/kernels/matmul/cpu_loops.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <nibkern/types/arithmetic.h>
#include <string.h>

#define AVX2 __attribute__((target("avx2")))
#define AVX2_FMA __attribute__((target("avx2,fma")))

// An FMA takes four cycles, so that many sums are kept going.
enum { LANES = 8, SUMS = 4, STRETCH = SUMS * LANES };

AVX2 static void look_up(float *values, const uint8_t *codes, int64_t count, const float *levels) {
  const __m256 low = _mm256_loadu_ps(levels);
  const __m256 high = _mm256_loadu_ps(levels + LANES);
  const __m256i shifts = _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28);
  int64_t i = 0;
  for (; i + LANES <= count; i += LANES) {
    int32_t word;
    memcpy(&word, codes + i / 2, sizeof word);
    // A permutation reads the low three bits of an index, and a blend the top one.
    const __m256i index = _mm256_srlv_epi32(_mm256_set1_epi32(word), shifts);
    const __m256 is_high = _mm256_castsi256_ps(_mm256_slli_epi32(index, 28));
    _mm256_storeu_ps(values + i, _mm256_blendv_ps(_mm256_permutevar8x32_ps(low, index),
                                                  _mm256_permutevar8x32_ps(high, index), is_high));
  }
  if (i < count) nbk_matmul_loops_portable()->look_up(values + i, codes + i / 2, count - i, levels);
}

// Without FMA, since a value's steps are each rounded.
AVX2 static void apply(float *values, int64_t count, int64_t head, int64_t group,
                       const nbk_factors *factors) {
  for (int64_t i = 0, index = 0; i < count; ++index) {
    const nbk_group own = nbk_group_at(factors, index);
    const int64_t end = nbk_min(head + index * group, count);
    for (; i + LANES <= end; i += LANES) {
      const __m256 steps =
          _mm256_sub_ps(_mm256_loadu_ps(values + i), _mm256_set1_ps(own.zero_point));
      _mm256_storeu_ps(values + i, _mm256_add_ps(_mm256_mul_ps(steps, _mm256_set1_ps(own.scale)),
                                                 _mm256_set1_ps(own.offset)));
    }
    for (; i < end; ++i) values[i] = nbk_value_of(own, values[i]);
  }
}

AVX2_FMA static inline __m256 add_products(__m256 sum, const float *a, const float *b) {
  return _mm256_fmadd_ps(_mm256_loadu_ps(a), _mm256_loadu_ps(b), sum);
}

AVX2_FMA static float dot(const float *a, const float *b, int64_t count) {
  __m256 sums[SUMS] = {0};
  int64_t i = 0;
  for (; i + STRETCH <= count; i += STRETCH) {
    for (int64_t j = 0; j < SUMS; ++j)
      sums[j] = add_products(sums[j], a + i + j * LANES, b + i + j * LANES);
  }
  __m256 eight = _mm256_add_ps(_mm256_add_ps(sums[0], sums[1]), _mm256_add_ps(sums[2], sums[3]));
  for (; i + LANES <= count; i += LANES) eight = add_products(eight, a + i, b + i);
  const __m128 four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps(eight, 1));
  const __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
  float sum = _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
  for (; i < count; ++i) sum = fmaf(a[i], b[i], sum);
  return sum;
}

const nbk_matmul_loops *nbk_matmul_loops_best(void) {
  static const nbk_matmul_loops avx2 = {look_up, apply, dot};
  const bool is_there = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  return is_there ? &avx2 : nbk_matmul_loops_portable();
}
#else
const nbk_matmul_loops *nbk_matmul_loops_best(void) { return nbk_matmul_loops_portable(); }
#endif
