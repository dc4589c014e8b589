// Two draws to two standard normal values: r sin t and r cos t, where r = sqrt(-2 ln u).
//
// Math libraries and GPUs each have their own logarithm and sine. This uses only operations that
// IEEE 754 rounds exactly, and no plain product feeds a sum that a compiler could fuse it with, so
// every machine gives the same bits. Each constant and each step is frozen.
#ifndef CPP_KERNELS_CONVERT_FILL_BOX_MULLER_H
#define CPP_KERNELS_CONVERT_FILL_BOX_MULLER_H

#include <nibkern/types/scalar.h>

// Both radii write u as m * 2^e, with m from sqrt(1/2) to sqrt(2).
NBK_INLINE float nbk_squared_radius_f32(uint32_t draw) {
  const uint32_t u = nbk_f32_bits(fmaf((float)draw, 0x1p-32F, 0x1p-33F));
  const uint32_t exponent_field = (u - 0x3F3504F3U) & 0xFF800000U;
  const float f = nbk_f32_from_bits(u - exponent_field) - 1;
  // The minimax polynomial for -2 ln(1 + f) / f, with a relative error of 3e-8.
  float p = fmaf(f, -0x1.701AD0p-3F, 0x1.278006p-2F);
  p = fmaf(f, p, -0x1.30C576p-2F);
  p = fmaf(f, p, 0x1.52F850p-2F);
  p = fmaf(f, p, -0x1.98DB36p-2F);
  p = fmaf(f, p, 0x1.0006E2p-1F);
  p = fmaf(f, p, -0x1.5556E4p-1F);
  p = fmaf(f, p, 0x1.FFFFF4p-1F);
  p = fmaf(f, p, -2);
  // The constant is -2 ln 2, over the 2^23 that e is multiplied by in its field.
  return fmaf((float)(int32_t)exponent_field, -0x1.62E430p-23F, f * p);
}

// Both transforms write t as pi * (x + k), with x from -1/2 to 1/2. An odd k negates the results.
NBK_INLINE void nbk_turn_f32(float length, uint32_t second, float *pair) {
  const uint32_t odd = (second ^ second << 1) & 0x80000000U;
  const float radius = nbk_f32_from_bits(nbk_f32_bits(length) ^ odd);
  const float x = (float)(int32_t)(second << 1) * 0x1p-32F;
  const float square = x * x;
  // Minimax polynomials for sin(pi x) / x and cos(pi x), with errors of 8e-9 and 6e-8.
  float sine = fmaf(square, 0x1.3911B2p-4F, -0x1.31FBEEp-1F);
  sine = fmaf(square, sine, 0x1.466504p+1F);
  sine = fmaf(square, sine, -0x1.4ABBA2p+2F);
  sine = fmaf(square, sine, 0x1.921FB4p+1F);
  float cosine = fmaf(square, 0x1.C09CC2p-3F, -0x1.54E300p+0F);
  cosine = fmaf(square, cosine, 0x1.03BC5Cp+2F);
  cosine = fmaf(square, cosine, -0x1.3BD39Ep+2F);
  cosine = fmaf(square, cosine, 0x1.FFFFFEp-1F);
  pair[0] = radius * (x * sine);
  pair[1] = radius * cosine;
}

NBK_INLINE double nbk_radius_f64(uint64_t draw) {
  const uint64_t u = nbk_f64_bits(fma((double)draw, 0x1p-64, 0x1p-65));
  const uint64_t exponent_field = (u - UINT64_C(0x3FE6A09E667F3BCD)) & UINT64_C(0xFFF) << 52;
  const double m = nbk_f64_from_bits(u - exponent_field);
  // ln m = 2 s (1 + s^2 / 3 + s^4 / 5...).
  const double s = (m - 1) / (m + 1);
  double series = 0;
  NBK_UNROLL
  for (int n = 21; n > 0; n -= 2) series = fma(s * s, series, 1.0 / n);
  return sqrt(fma((double)(int64_t)exponent_field, -0x1.62E42FEFA39EFp-52, -4 * s * series));
}

NBK_INLINE void nbk_box_muller_f64(uint64_t first, uint64_t second, double *pair) {
  const uint64_t odd = (second ^ second << 1) & UINT64_C(1) << 63;
  const double radius = nbk_f64_from_bits(nbk_f64_bits(nbk_radius_f64(first)) ^ odd);
  const double angle = (double)(int64_t)(second << 1) * 0x1.921FB54442D18p-63;
  const double square = angle * angle;
  // Taylor's series, nested so that each term is a multiple of the one before.
  double sine = 1;
  double cosine = 1;
  NBK_UNROLL
  for (int n = 22; n > 0; n -= 2) {
    sine = fma(square * (-1.0 / (n * (n + 1))), sine, 1.0);
    cosine = fma(square * (-1.0 / (n * (n - 1))), cosine, 1.0);
  }
  pair[0] = radius * (angle * sine);
  pair[1] = radius * cosine;
}

#endif  // CPP_KERNELS_CONVERT_FILL_BOX_MULLER_H
