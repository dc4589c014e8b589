// One body of code that is compiled as C11, as C++17 and for the GPU, so that results can be
// compared.
#ifndef TESTS_TYPES_PROBE_H
#define TESTS_TYPES_PROBE_H

#include <nibkern/types/types.h>

#include "tests/support/random.h"

enum { PROBE_VALUES = 48 };

typedef struct probe_result {
  int32_t packings;  // How many packed types were checked against the scalar codec.
  int32_t wrong_packings;
  uint64_t exact[PROBE_VALUES];
  float pow_f32[4];
  double pow_f64[4];
} probe_result;

NBK_BEGIN_C
// Fills results[seed] for each seed below `count`: in C++ for the CPU back end, else on the GPU.
void probe_in_backend(probe_result *results, int count);
NBK_END_C

NBK_INLINE bool probe_same(float a, float b) {
  return nbk_f32_bits(a) == nbk_f32_bits(b) || (a != a && b != b);
}

// Whether each lane of `bytes` decodes to `values`.
NBK_INLINE bool probe_lanes_are(nbk_format format, const uint8_t *bytes, const float *values,
                                int lanes) {
  bool same = true;
  for (int lane = 0; lane < lanes; ++lane) {
    uint32_t code = 0;
    for (int bit = 0; bit < format.bits; ++bit) {
      const int at = lane * format.bits + bit;
      code |= (uint32_t)(bytes[at / 8] >> at % 8 & 1) << bit;
    }
    same = same && probe_same(nbk_decode(format, code), values[lane]);
  }
  return same;
}

// Spread over the ranges of all the formats.
NBK_INLINE float probe_float(uint64_t *random) {
  const uint32_t bits = (uint32_t)random_bits(random);
  return nbk_f32_from_bits((bits & 0x807FFFFF) | (uint32_t)random_int(random, 115, 145) << 23);
}

static NBK_HOST_DEVICE __attribute__((noinline)) bool probe_check(nbk_dtype dtype, int lanes,
                                                                  const uint8_t *given,
                                                                  const float *decoded,
                                                                  const float *values,
                                                                  const uint8_t *encoded) {
  const nbk_format format = nbk_format_of(dtype);
  float rounded[8];
  for (int i = 0; i < lanes; ++i) {
    rounded[i] = nbk_decode(
        format, nbk_encode(format, values[i], NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN));
  }
  return probe_lanes_are(format, given, decoded, lanes) &&
         probe_lanes_are(format, encoded, rounded, lanes);
}

#define PROBE(T, dtype, lanes)                                                              \
  {                                                                                         \
    T packed;                                                                               \
    __builtin_memcpy((void *)&packed, bytes, sizeof packed);                                \
    nbk_floats##lanes##_ floats = nbk_to_float(packed);                                     \
    __builtin_memcpy(decoded, &floats, sizeof floats);                                      \
    __builtin_memcpy(&floats, values, sizeof floats);                                       \
    nbk_from_float(&packed, floats);                                                        \
    __builtin_memcpy(encoded, (void *)&packed, sizeof packed);                              \
    result->packings += 1;                                                                  \
    result->wrong_packings += NBK_ELEMENT_DTYPE(T) != (dtype) || NBK_LANES(T) != (lanes) || \
                              !probe_check(dtype, lanes, bytes, decoded, values, encoded);  \
  }

#define PROBE_FORMAT(format, dtype) \
  PROBE(nbk_##format##x1, dtype, 1) \
  PROBE(nbk_##format##x2, dtype, 2) \
  PROBE(nbk_##format##x4, dtype, 4) PROBE(nbk_##format##x8, dtype, 8)

NBK_INLINE void probe_packings(probe_result *result, uint64_t *random) {
  uint8_t bytes[32];
  uint8_t encoded[32];
  float values[8];
  float decoded[8];
  for (int i = 0; i < 32; ++i) bytes[i] = (uint8_t)random_bits(random);
  for (int i = 0; i < 8; ++i) values[i] = probe_float(random);
  // clang-format off
  PROBE_FORMAT(f16, NBK_F16)                 PROBE_FORMAT(bf16, NBK_BF16)
  PROBE_FORMAT(f8_e4m3, NBK_F8_E4M3)         PROBE_FORMAT(f8_e5m2, NBK_F8_E5M2)
  PROBE_FORMAT(f8_e4m3fnuz, NBK_F8_E4M3FNUZ) PROBE_FORMAT(f8_e5m2fnuz, NBK_F8_E5M2FNUZ)
  PROBE_FORMAT(i8, NBK_I8) PROBE_FORMAT(u8, NBK_U8) PROBE_FORMAT(i4, NBK_I4) PROBE_FORMAT(u4, NBK_U4)
  PROBE(float, NBK_F32, 1)     PROBE(nbk_f32x2, NBK_F32, 2)
  PROBE(nbk_f32x4, NBK_F32, 4) PROBE(nbk_f32x8, NBK_F32, 8)
  PROBE(uint16_t, NBK_F16, 1)  PROBE(uint32_t, NBK_F16, 2)
#ifdef __CUDACC__
  PROBE(uint2, NBK_F16, 4)  PROBE(uint4, NBK_F16, 8)
  PROBE(float2, NBK_F32, 2) PROBE(float4, NBK_F32, 4)
  PROBE(char2, NBK_I8, 2)   PROBE(char4, NBK_I8, 4) PROBE(uchar2, NBK_U8, 2) PROBE(uchar4, NBK_U8, 4)
  PROBE(__half, NBK_F16, 1)              PROBE(__half2, NBK_F16, 2)
  PROBE(__nv_bfloat16, NBK_BF16, 1)      PROBE(__nv_bfloat162, NBK_BF16, 2)
  PROBE(__nv_fp8_e4m3, NBK_F8_E4M3, 1)   PROBE(__nv_fp8_e5m2, NBK_F8_E5M2, 1)
  PROBE(__nv_fp8x2_e4m3, NBK_F8_E4M3, 2) PROBE(__nv_fp8x2_e5m2, NBK_F8_E5M2, 2)
  PROBE(__nv_fp8x4_e4m3, NBK_F8_E4M3, 4) PROBE(__nv_fp8x4_e5m2, NBK_F8_E5M2, 4)
#endif
  // clang-format on
}

NBK_INLINE uint64_t *probe_vectors(probe_result *result, uint64_t *next, uint64_t *random) {
  nbk_f32x4 floats[3];
  for (int i = 0; i < 12; ++i) floats[i / 4].v[i % 4] = probe_float(random);
  const nbk_f32x4 product = nbk_vec_mul(floats[0], floats[1]);
  const nbk_f32x4 separate = nbk_vec_add(product, floats[2]);
  const nbk_f32x4 fused = nbk_vec_fma(floats[0], floats[1], floats[2]);
  const nbk_f64x4 doubles = nbk_vec_mul(nbk_vec_to_f64(fused), nbk_vec_to_f64(product));
  const nbk_f64x4 cubed = nbk_vec_add(nbk_vec_mul(doubles, nbk_vec_to_f64(floats[2])), doubles);
  const nbk_i32x4 whole = nbk_vec_to_i32(product);
  const nbk_u32x4 padded = nbk_vec_pad(nbk_vec_first3(nbk_vec_to_u32(nbk_vec_mul(whole, whole))));
  nbk_f32x4 exponents;
  for (int i = 0; i < 4; ++i) {
    *next++ = nbk_f32_bits(separate.v[i]);
    *next++ = nbk_f32_bits(fused.v[i]);
    *next++ = nbk_f64_bits(cubed.v[i]);
    *next++ = nbk_f32_bits(nbk_vec_to_f32(cubed).v[i]);
    *next++ = padded.v[i];
    floats[0].v[i] = fabsf(floats[0].v[i]);
    exponents.v[i] = (float)random_int(random, -6000, 6000) / 1024;
  }
  *next++ = nbk_f32_bits(nbk_vec_dot(floats[1], floats[2]));
  const nbk_f32x4 powers = nbk_vec_pow(floats[0], exponents);
  const nbk_f64x4 long_powers = nbk_vec_pow(nbk_vec_to_f64(floats[0]), nbk_vec_to_f64(exponents));
  __builtin_memcpy(result->pow_f32, powers.v, sizeof powers.v);
  __builtin_memcpy(result->pow_f64, long_powers.v, sizeof long_powers.v);
  return next;
}

NBK_INLINE void probe_integers(uint64_t *next, uint64_t *random) {
  const int64_t a = (int64_t)random_bits(random) / 4;
  const int32_t b = random_int(random, -5000, 5000) | 1;
  const int32_t c = random_int(random, -5000, 5000);
  *next++ = (uint64_t)nbk_div_floor(a, b);
  *next++ = (uint64_t)nbk_div_ceil(a, b);
  *next++ = (uint64_t)nbk_round_up(a, b);
  *next++ = (uint64_t)nbk_gcd(a, b, c);
  *next++ = (uint64_t)nbk_lcm(b, c, 6);
  *next++ = (uint64_t)nbk_min(a, b, c);
  *next++ = (uint64_t)nbk_max(a, b, c);
  const nbk_format to = nbk_format_of(random_int(random, 1, NBK_DTYPE_END - 1));
  *next++ = nbk_convert(to, nbk_format_of(NBK_I64), (uint64_t)(a >> (c & 63)), NBK_OVERFLOW_DEFAULT,
                        NBK_ROUND_NEAREST_EVEN);
  *next = nbk_f64_bits(nbk_limits_of(to).min_positive);
}

NBK_INLINE void probe(probe_result *result, uint64_t seed) {
  __builtin_memset(result, 0, sizeof *result);
  probe_packings(result, &seed);
  probe_integers(probe_vectors(result, result->exact, &seed), &seed);
}

#endif  // TESTS_TYPES_PROBE_H
