// Draws to values, for both back ends. docs/fill.md defines them, and they never change.
#ifndef CPP_KERNELS_CONVERT_FILL_SAMPLE_H
#define CPP_KERNELS_CONVERT_FILL_SAMPLE_H

#include "cpp/kernels/convert/fill/box_muller.h"
#include "cpp/kernels/convert/fill/stream.h"

// Neither bound is -0, and then both forms order -0 below +0.
NBK_INLINE float nbk_fill_clamp(float value, float least, float greatest) {
#ifdef __CUDA_ARCH__
  return fminf(fmaxf(value, least), greatest);
#else
  value = value > least ? value : least;
  return value <= greatest ? value : greatest;
#endif
}

// The bounds are values of the format, so rounding the result to it cannot cross them.
NBK_INLINE float nbk_fill_uniform_f32(const nbk_fill_rule *rule, uint32_t draw, int32_t bits) {
  // A short draw goes into the mantissa of 256, which is faster than converting it. All is exact.
  const float unit = bits == 16 ? nbk_f32_from_bits(0x43800000U | draw) - 257 + 0x1p-16F
                                : fmaf((float)(int32_t)(draw >> 8), 0x1p-23F, -1);
  return nbk_fill_clamp(fmaf(unit, rule->narrow.scale, rule->narrow.centre), rule->narrow.least,
                        rule->narrow.greatest);
}

NBK_INLINE double nbk_fill_uniform_f64(const nbk_fill_rule *rule, uint64_t draw) {
  const double unit = fma((double)(int64_t)(draw >> 11), 0x1p-52, -1.0);
  const double value = fma(unit, rule->wide.scale, rule->wide.centre);
  if (value <= rule->wide.least) return rule->wide.least;
  return value <= rule->wide.greatest ? value : rule->wide.greatest;
}

// `count` is even. The square roots branch on a GPU, so doing them together lets the compiler
// interleave the polynomials on either side.
NBK_INLINE void nbk_fill_normals_f32(const nbk_fill_rule *rule, const uint32_t *draws,
                                     float *values, int count) {
  NBK_UNROLL
  for (int i = 0; i < count; i += 2) values[i] = nbk_squared_radius_f32(draws[i]);
  NBK_UNROLL
  for (int i = 0; i < count; i += 2) values[i] = sqrtf(values[i]);
  NBK_UNROLL
  for (int i = 0; i < count; i += 2) nbk_turn_f32(values[i], draws[i + 1], &values[i]);
  NBK_UNROLL
  for (int i = 0; i < count; ++i) {
    values[i] = fmaf(values[i], rule->narrow.scale, rule->narrow.centre);
  }
}

NBK_INLINE void nbk_fill_normal_pair_f32(const nbk_fill_rule *rule, uint64_t draws, float *pair) {
  const uint32_t words[] = {(uint32_t)draws, (uint32_t)(draws >> 32)};
  nbk_fill_normals_f32(rule, words, pair, 2);
}

// Modulo 2^64. The count fits 32 bits wherever the draw is shorter than 128.
NBK_INLINE uint64_t nbk_fill_scaled(const nbk_fill_rule *rule, nbk_draw draw, int32_t bits) {
  __extension__ typedef unsigned __int128 product;
  const uint64_t count = bits == 128 ? rule->last + 1 : (uint32_t)(rule->last + 1);
  if (bits == 32) return rule->base + (draw.low * count >> 32);
  const uint64_t carried = (uint64_t)((product)draw.low * count >> 64);
  if (bits == 64) return rule->base + carried;
  return rule->base + (uint64_t)(((product)draw.high * count + carried) >> 64);
}

// The value of element `index` under a uniform or normal rule for a narrow format.
NBK_INLINE float nbk_fill_narrow_value(const nbk_fill_rule *rule, nbk_draw draw, int32_t bits,
                                       int64_t index) {
  if (rule->method == NBK_FILL_UNIFORM) return nbk_fill_uniform_f32(rule, (uint32_t)draw.low, bits);
  float pair[2];
  nbk_fill_normal_pair_f32(rule, draw.low, pair);
  return index & 1 ? pair[1] : pair[0];
}

NBK_INLINE double nbk_fill_wide_value(const nbk_fill_rule *rule, nbk_draw draw, int64_t index) {
  if (rule->method == NBK_FILL_UNIFORM) return nbk_fill_uniform_f64(rule, draw.low);
  double pair[2];
  nbk_box_muller_f64(draw.low, draw.high, pair);
  return fma(index & 1 ? pair[1] : pair[0], rule->wide.scale, rule->wide.centre);
}

// The code of any one element, under any rule.
NBK_INLINE uint64_t nbk_fill_code(const nbk_fill_rule *rule, nbk_stream *stream, int64_t index) {
  const nbk_format format = rule->format;
  if (rule->method == NBK_FILL_CONSTANT) return rule->base;
  const int32_t bits = nbk_fill_draw_bits(rule->method, format);
  // A normal pair's two draws are read as one.
  const int32_t paired = rule->method == NBK_FILL_NORMAL;
  const nbk_draw draw = nbk_stream_draw(stream, index >> paired, bits << paired);
  if (rule->method == NBK_FILL_MASKED) {
    return (rule->base + (draw.low & rule->last)) & nbk_low_bits(format.bits);
  }
  double value;
  if (rule->method == NBK_FILL_SCALED) {
    const uint64_t whole = nbk_fill_scaled(rule, draw, bits);
    if (format.kind != NBK_KIND_FLOAT) return whole & nbk_low_bits(format.bits);
    value = (double)(int64_t)whole;
  } else if (nbk_is_narrow(format)) {
    return nbk_encode(format, nbk_fill_narrow_value(rule, draw, bits, index), NBK_OVERFLOW_SATURATE,
                      NBK_ROUND_NEAREST_EVEN);
  } else {
    value = nbk_fill_wide_value(rule, draw, index);
  }
  return nbk_encode_wide(format, NBK_KIND_FLOAT, nbk_f64_bits(value), NBK_OVERFLOW_SATURATE,
                         NBK_ROUND_NEAREST_EVEN);
}

#endif  // CPP_KERNELS_CONVERT_FILL_SAMPLE_H
