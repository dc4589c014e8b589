// The loops for CPUs with AVX2 and FMA, chosen at run time so that one binary serves all.
#include "cpp/kernels/common/cpu/vector_loops.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <nibkern/types/arithmetic.h>
#include <string.h>

#define AVX2 __attribute__((target("avx2,f16c")))
#define AVX2_FMA __attribute__((target("avx2,f16c,fma")))

enum { LANES = 8, HALF_LANES = 16 };

// An FMA takes four cycles, so that many sums are kept going.
enum { SUMS = 4, STRETCH = SUMS * LANES };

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
  if (i < count) nbk_vector_loops_portable()->look_up(values + i, codes + i / 2, count - i, levels);
}

// With its fields moved to where f16 has them, a code is its value times a power of two, subnormal
// or not. That fails only for a finite code with the exponent of f16's infinity.
AVX2 static void widen(float *values, const uint8_t *codes, int64_t count, nbk_format format) {
  const nbk_format half = nbk_format_of(NBK_F16);
  const bool fits = format.exponent_bits < half.exponent_bits || nbk_has_infinity(format);
  const bool has_one_nan = format.specials == NBK_SPECIALS_FNUZ;
  const __m256i nan_mask = _mm256_set1_epi16(has_one_nan ? 0xFF : 0x7F);
  const __m256i nan = _mm256_set1_epi16(has_one_nan ? 0x80 : 0x7F);
  const __m128i shift = _mm_cvtsi32_si128(half.mantissa_bits - format.mantissa_bits);
  const __m256i fields = _mm256_or_si256(_mm256_sll_epi16(_mm256_set1_epi16(0x7F), shift),
                                         _mm256_set1_epi16(INT16_MIN));
  const __m256 factor = _mm256_set1_ps(fits ? (float)(1 << (half.bias - format.bias)) : 0);
  int64_t i = 0;
  for (; fits && i + HALF_LANES <= count; i += HALF_LANES) {
    // Extending the sign puts a copy of it in the top bit.
    const __m256i wide = _mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)(codes + i)));
    const __m256i is_nan = _mm256_cmpeq_epi16(_mm256_and_si256(wide, nan_mask), nan);
    const __m256i halves =
        _mm256_or_si256(_mm256_and_si256(_mm256_sll_epi16(wide, shift), fields), is_nan);
    const __m256 low = _mm256_cvtph_ps(_mm256_castsi256_si128(halves));
    const __m256 high = _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1));
    _mm256_storeu_ps(values + i, _mm256_mul_ps(low, factor));
    _mm256_storeu_ps(values + i + LANES, _mm256_mul_ps(high, factor));
  }
  if (i < count) nbk_cpu_codec_best()->decode(format.dtype, values + i, codes + i, count - i);
}

// Without FMA, since a value's steps are each rounded.
AVX2 static void apply(float *values, int64_t count, int64_t head, int64_t group,
                       const nbk_quant_params *quant_params) {
  for (int64_t i = 0, index = 0; i < count; ++index) {
    const nbk_group own = nbk_group_at(quant_params, index);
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

const nbk_vector_loops *nbk_vector_loops_best(void) {
  static const nbk_vector_loops avx2 = {look_up, widen, apply, dot};
  // F16C is older than both in every maker's CPUs.
  const bool is_there = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  return is_there ? &avx2 : nbk_vector_loops_portable();
}
#else
const nbk_vector_loops *nbk_vector_loops_best(void) { return nbk_vector_loops_portable(); }
#endif
