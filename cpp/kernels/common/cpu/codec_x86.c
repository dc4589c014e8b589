// The codec for CPUs with AVX2 and F16C, chosen at run time so that one binary serves all.
#include "cpp/kernels/common/cpu/codec.h"
#include "cpp/kernels/common/cpu/codec_loops.h"

#ifdef __x86_64__
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,f16c")))

enum { LANES = 8 };

AVX2 static inline __m256 widen(nbk_dtype dtype, const nbk_any_u16 *codes) {
  const __m128i loaded = _mm_loadu_si128((const void *)codes);
  if (dtype == NBK_F16) return _mm256_cvtph_ps(loaded);
  return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(loaded), 16));
}

AVX2 static void decode(nbk_dtype dtype, void *floats, const void *codes, int64_t count) {
  int64_t i = 0;
  for (; dtype == NBK_F16 && i + LANES <= count; i += LANES) {
    _mm256_storeu_ps((void *)((nbk_any_f32 *)floats + i),
                     widen(dtype, (const nbk_any_u16 *)codes + i));
  }
  nbk_decode_loops(dtype, (nbk_any_f32 *)floats + i, (const nbk_any_u16 *)codes + i, count - i);
}

// An ordinary store first reads the line that it replaces, which is most of a widening's traffic.
AVX2 static void decode_streaming(nbk_dtype dtype, void *floats, const void *codes, int64_t count) {
  if ((dtype != NBK_F16 && dtype != NBK_BF16) || (uintptr_t)floats % sizeof(float) != 0) {
    decode(dtype, floats, codes, count);
    return;
  }
  float *out = floats;
  const nbk_any_u16 *in = codes;
  int64_t i = 0;
  while (i < count && (uintptr_t)(out + i) % sizeof(__m256) != 0) ++i;
  decode(dtype, out, in, i);
  for (; i + LANES <= count; i += LANES) _mm256_stream_ps(out + i, widen(dtype, in + i));
  decode(dtype, out + i, in + i, count - i);
  // Streaming stores are not ordered with the store by which the caller tells another thread.
  _mm_sfence();
}

AVX2 static void encode(nbk_encoding encoding, void *codes, const void *floats, int64_t count) {
  int64_t i = 0;
  if (encoding.dtype == NBK_F16) {
    const nbk_format half = nbk_format_of(NBK_F16);
    const float max =
        nbk_saturates(half, encoding.overflow) ? (float)nbk_limits_of(half).max : INFINITY;
    for (; i + LANES <= count; i += LANES) {
      __m256 values = _mm256_loadu_ps((const void *)((const nbk_any_f32 *)floats + i));
      // With a NaN, both return their second operand.
      values = _mm256_max_ps(_mm256_set1_ps(-max), _mm256_min_ps(_mm256_set1_ps(max), values));
      _mm_storeu_si128((void *)((nbk_any_u16 *)codes + i),
                       _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
    }
  }
  nbk_encode_loops(encoding, (nbk_any_u16 *)codes + i, (const nbk_any_f32 *)floats + i, count - i);
}

static bool has_avx2_and_f16c(void) {
#if defined(__clang__) && __clang_major__ < 19
  // It cannot ask for F16C, which is older than AVX2 and FMA in every maker's CPUs.
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("f16c");
#endif
}

const nbk_cpu_codec *nbk_cpu_codec_best(void) {
  static const nbk_cpu_codec avx2 = {decode, encode, decode_streaming};
  return has_avx2_and_f16c() ? &avx2 : nbk_cpu_codec_portable();
}
#else
const nbk_cpu_codec *nbk_cpu_codec_best(void) { return nbk_cpu_codec_portable(); }
#endif
