// Packed conversions and vectors in C, on values worked out by hand.
#include "tests/support/expect.h"

#define EXPECT_LANES(vector, T, ...)                         \
  do {                                                       \
    const T expected[] = {__VA_ARGS__};                      \
    _Static_assert(sizeof(vector).v == sizeof expected, ""); \
    cr_expect_arr_eq((vector).v, expected, sizeof expected); \
  } while (0)

_Static_assert(NBK_LANES(nbk_bf16x8) == 8 && NBK_LANES(uint32_t) == 2 && NBK_LANES(float) == 1, "");
_Static_assert(NBK_ELEMENT_DTYPE(NBK_PACKED(i4, 8)) == NBK_I4, "");
_Static_assert(NBK_ELEMENT_DTYPE(uint32_t) == NBK_F16, "");
_Static_assert(sizeof(nbk_f16x8) == 16 && _Alignof(nbk_f16x8) == 16 && sizeof(nbk_i4x2) == 1, "");
_Static_assert(sizeof(nbk_f32x3) == 12 && _Alignof(nbk_f32x4) == 16, "");

Test(packed, lane_0_is_in_the_lowest_bits) {
  cr_expect_eq(nbk_to_float((uint16_t)0xC100), -2.5F);
  const nbk_f32x2 halves = nbk_to_float((uint32_t)0x40003C00);
  const nbk_f32x4 brains = nbk_to_float((nbk_bf16x4){0x4080404040003F80});
  const nbk_f32x8 eight = nbk_to_float(((nbk_f16x8){{0x4400420040003C00, 0x4800470046004500}}));
  const nbk_f32x4 bytes = nbk_to_float((nbk_f8_e4m3x4){0x01FE4038});
  const nbk_f32x8 nibbles = nbk_to_float((nbk_i4x8){0xF8743210});
  const nbk_f32x2 unsigned_bytes = nbk_to_float((nbk_u8x2){0xFF80});
  EXPECT_LANES(halves, float, 1, 2);
  EXPECT_LANES(brains, float, 1, 2, 3, 4);
  EXPECT_LANES(eight, float, 1, 2, 3, 4, 5, 6, 7, 8);
  EXPECT_LANES(bytes, float, 1, 2, -448, 0x1p-9F);
  EXPECT_LANES(nibbles, float, 0, 1, 2, 3, 4, 7, -8, -1);
  EXPECT_LANES(unsigned_bytes, float, 128, 255);
}

Test(packed, from_float_rounds_and_overflows) {
  const nbk_f32x2 large = {{1e9F, -1e9F}};
  uint32_t halves;
  nbk_from_float(&halves, large);
  cr_expect_eq(halves, 0xFC007C00);
  nbk_from_float_with(&halves, large, NBK_OVERFLOW_SATURATE);
  cr_expect_eq(halves, 0xFBFF7BFF);
  nbk_i4x4 nibbles;
  nbk_from_float(&nibbles, ((nbk_f32x4){{2.5F, 3.5F, -100, NAN}}));
  cr_expect_eq(nibbles.bits, 0x0842);
  nbk_f8_e4m3x1 byte;
  nbk_from_float(&byte, 1000.0F);
  cr_expect_eq(byte.bits, 0x7E);
}

Test(packed, int4_pair) {
  cr_expect_eq(nbk_i4x2_make(-1, 3).bits, 0x3F);
  cr_expect_eq(nbk_i4x2_make(-9, 8).bits, 0x78);
  cr_expect_eq(nbk_u4x2_make(16, -1).bits, 0x0F);
  cr_expect_eq(nbk_i4x2_get((nbk_i4x2){0x78}, 0), -8);
  cr_expect_eq(nbk_i4x2_get((nbk_i4x2){0x78}, 1), 7);
  cr_expect_eq(nbk_u4x2_get((nbk_u4x2){0xF8}, 1), 15);
}

Test(vector, arithmetic) {
  const nbk_f32x3 a = {{1, 2, 3}};
  const nbk_f32x3 b = {{4, 0.5F, -2}};
  const nbk_f32x3 results[] = {nbk_vec_add(a, b), nbk_vec_mul(a, b), nbk_vec_fma(a, b, a),
                               nbk_vec_pow(b, a)};
  EXPECT_LANES(results[0], float, 5, 2.5F, 1);
  EXPECT_LANES(results[1], float, 4, 1, -6);
  EXPECT_LANES(results[2], float, 5, 3, -3);
  EXPECT_LANES(results[3], float, 4, 0.25F, -8);
  cr_expect_eq(nbk_vec_dot(a, b), -1);
  const nbk_i32x2 limits = {{INT32_MAX, INT32_MIN}};
  const nbk_i32x2 wrapped = nbk_vec_add(limits, limits);
  EXPECT_LANES(wrapped, int32_t, -2, 0);
}

Test(vector, only_fma_is_fused) {
  const nbk_f32x1 a = {{1 + 0x1p-12F}};
  const nbk_f32x1 c = {{-(1 + 0x1p-11F)}};
  cr_expect_eq(nbk_vec_fma(a, a, c).v[0], 0x1p-24F);
  cr_expect_eq(nbk_vec_add(nbk_vec_mul(a, a), c).v[0], 0);
}

Test(vector, element_types_and_sizes) {
  const nbk_f64x3 doubles = {{2.5, -1e12, NAN}};
  const nbk_i32x4 padded = nbk_vec_pad(nbk_vec_to_i32(doubles));
  const nbk_u32x2 clamped = nbk_vec_to_u32(nbk_vec_first2(padded));
  const nbk_f64x1 first = nbk_vec_to_f64(nbk_vec_first1(clamped));
  const nbk_f32x3 floats = nbk_vec_to_f32(nbk_vec_first3(padded));
  EXPECT_LANES(padded, int32_t, 2, INT32_MIN, 0, 0);
  EXPECT_LANES(clamped, uint32_t, 2, 0);
  EXPECT_LANES(first, double, 2);
  EXPECT_LANES(floats, float, 2, -0x1p31F, 0);
}
