// How scales and codes are chosen. Both back ends use this code, and nothing in it depends on the
// order in which a group's elements are seen.
#ifndef CPP_KERNELS_COMMON_MATH_SCALE_RULES_H
#define CPP_KERNELS_COMMON_MATH_SCALE_RULES_H

#include "cpp/kernels/common/math/quantized_values.h"

// The lowest and highest of some values and 0. A NaN among them stays in both.
typedef struct nbk_range {
  float low;
  float high;
} nbk_range;

// What is quantized, and the limits of its codes and scales.
typedef struct nbk_quantizer {
  nbk_quantized_layout layout;
  bool rounds_up;
  float lowest_code;
  float highest_code;  // With the half of NBK_SCALE_FULL_RANGE.
  float least_scale;
  float greatest_scale;
} nbk_quantizer;

// NaN if either is. Which of two zeros it gives differs between back ends, and no rule looks.
NBK_INLINE float nbk_higher(float a, float b) {
#ifdef __CUDA_ARCH__
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return b > a || b != b ? b : a;
#endif
}

NBK_INLINE nbk_range nbk_join(nbk_range a, nbk_range b) {
  const nbk_range both = {-nbk_higher(-a.low, -b.low), nbk_higher(a.high, b.high)};
  return both;
}

NBK_INLINE nbk_range nbk_include(nbk_range range, float value) {
  const nbk_range point = {value, value};
  return nbk_join(range, point);
}

NBK_INLINE float nbk_amax(nbk_range range) { return fabsf(nbk_higher(range.high, -range.low)); }

// NaN stays NaN.
NBK_INLINE float nbk_clamp(float value, float least, float greatest) {
  return value < least ? least : (value > greatest ? greatest : value);
}

// A magnitude as a fixed-point share of amax. Integers add up to the same sum in any order.
#define NBK_FULL_WEIGHT 0x1p24F
NBK_INLINE uint64_t nbk_weight(float value, float amax) {
  return amax > 0 && amax <= FLT_MAX
             ? (uint32_t)rintf(nbk_product(fabsf(value) / amax, NBK_FULL_WEIGHT))
             : 0;
}

NBK_INLINE float nbk_mean_magnitude(uint64_t weight, int64_t count, float amax) {
  return (float)((double)weight / ((double)count * NBK_FULL_WEIGHT) * amax);
}

NBK_INLINE float nbk_highest_level(const nbk_quantizer *quantizer) {
  if (!quantizer->layout.parts[NBK_PART_TABLE].data) return quantizer->highest_code;
  return fmaxf(fabsf(nbk_table_level(&quantizer->layout, 0)),
               fabsf(nbk_table_level(&quantizer->layout, (int32_t)quantizer->highest_code)));
}

NBK_INLINE float nbk_round_as(nbk_dtype dtype, const nbk_part *part, int64_t position, float value,
                              bool writes) {
  const int32_t bits = nbk_dtype_bits(dtype);
  uint32_t code;
  nbk_pack(dtype, &code, &value, 1, NBK_OVERFLOW_NONFINITE);
  if (writes) nbk_write_bits(part->data, position * bits, bits, code);
  nbk_unpack(dtype, &value, &code, 1);
  return value;
}

// Returns a value as a whole-byte part holds it, and with `writes` stores it there.
NBK_INLINE float nbk_round_into(const nbk_part *part, int64_t position, float value, bool writes) {
  switch (part->format.dtype) {
    case NBK_F32: return nbk_round_as(NBK_F32, part, position, value, writes);
    case NBK_BF16: return nbk_round_as(NBK_BF16, part, position, value, writes);
    case NBK_F16: return nbk_round_as(NBK_F16, part, position, value, writes);
    case NBK_F8_E4M3: return nbk_round_as(NBK_F8_E4M3, part, position, value, writes);
    default: break;
  }
  // An integer, which holds the value once that is whole.
  const int32_t bits = part->format.bits;
  value = rintf(value) + 0.0F;
  if (writes)
    nbk_write_bits(part->data, position * bits, bits,
                   (uint32_t)(int32_t)value & nbk_low_bits(bits));
  return value;
}

// Taken from the bits, which is exact where a logarithm is not.
NBK_INLINE uint32_t nbk_power_of_two_code(const nbk_quantizer *quantizer, float amax) {
  if (!(amax <= FLT_MAX)) return 0xFF;
  // Scaling a small amax up makes a subnormal one normal.
  const bool is_small = amax < 1;
  const uint32_t bits = nbk_f32_bits(is_small ? nbk_product(amax, 0x1p32F) : amax);
  const uint32_t highest = nbk_f32_bits(nbk_highest_level(quantizer));
  const int32_t code = (int32_t)(bits >> 23) - (is_small ? 32 : 0) - (int32_t)(highest >> 23) +
                       127 + (quantizer->rounds_up && bits << 9 > highest << 9);
  return (uint32_t)(code < 0 ? 0 : (code > 0xFE ? 0xFE : code));
}

NBK_INLINE float nbk_ideal_scale(const nbk_quantizer *quantizer, nbk_range range, float mean) {
  const nbk_quantized_layout *layout = &quantizer->layout;
  const float amax = nbk_amax(range);
  float scale = mean;
  if (layout->parts[NBK_PART_ZERO_POINTS].data) {
    const float steps = quantizer->highest_code - quantizer->lowest_code;
    const float span = range.high - range.low;
    scale = span <= FLT_MAX ? span / steps : range.high / steps - range.low / steps;
  } else if (!layout->is_signs) {
    scale = amax / nbk_highest_level(quantizer);
  }
  if (layout->parts[NBK_PART_TENSOR_SCALE].data) {
    const float factor = nbk_tensor_scale(layout);
    scale = layout->divides ? nbk_product(scale, factor) : scale / factor;
    if (factor == 0 && scale != scale) scale = 0;
  }
  // Ordinary weights reach f16's subnormals, so coarse that rounding down would clip.
  if (layout->parts[NBK_PART_SCALES].format.dtype == NBK_F16 && scale < 0x1p-14F &&
      !layout->is_signs) {
    scale = ceilf(scale * 0x1p24F) * 0x1p-24F;
  }
  return amax <= FLT_MAX ? nbk_clamp(scale, quantizer->least_scale, quantizer->greatest_scale)
                         : NAN;
}

// Whether dividing by a scale gives more than zeros.
NBK_INLINE bool nbk_can_divide(float scale) { return fabsf(scale) > 0; }

// Chooses a group's scale and zero point, and with `writes` stores them. `mean` is for signs.
NBK_INLINE nbk_group nbk_choose_group(const nbk_quantizer *quantizer, const nbk_row *place,
                                      nbk_range range, float mean, bool writes) {
  const nbk_part *scales = &quantizer->layout.parts[NBK_PART_SCALES];
  const nbk_part *zero_points = &quantizer->layout.parts[NBK_PART_ZERO_POINTS];
  nbk_group group = {0.0F, 0.0F, -0.0F};
  if (scales->format.dtype == NBK_F8_E8M0) {
    const uint32_t code = nbk_power_of_two_code(quantizer, nbk_amax(range));
    if (writes) scales->data[place->at[NBK_PART_SCALES]] = (uint8_t)code;
    group.scale = nbk_decode(nbk_format_of(NBK_F8_E8M0), code);
    return group;
  }
  group.scale = nbk_round_into(scales, place->at[NBK_PART_SCALES],
                               nbk_ideal_scale(quantizer, range, mean), writes);
  group.scale = nbk_with_tensor_scale(&quantizer->layout, group.scale);
  if (zero_points->data) {
    const float ideal =
        quantizer->lowest_code + (nbk_can_divide(group.scale) ? fabsf(range.low / group.scale) : 0);
    group.zero_point = nbk_round_into(zero_points, place->at[NBK_PART_ZERO_POINTS],
                                      fminf(ideal, quantizer->highest_code), writes);
  }
  return group;
}

// The bounds keep every scale finite and above zero once this has been applied to it.
NBK_INLINE void nbk_write_tensor_scale(const nbk_quantizer *quantizer, nbk_range range) {
  const float amax = nbk_amax(range);
  const float reach = nbk_product(nbk_highest_level(quantizer), quantizer->greatest_scale);
  float factor = quantizer->layout.divides
                     ? nbk_clamp(reach / amax, quantizer->greatest_scale / 0x1p127F, 0x1p126F)
                     : nbk_clamp(amax / reach, FLT_MIN, 0x1p127F / quantizer->greatest_scale);
  if (amax == 0) factor = 1;
  const nbk_part *part = &quantizer->layout.parts[NBK_PART_TENSOR_SCALE];
  nbk_round_as(NBK_F32, part, part->start, amax <= FLT_MAX ? factor : NAN, true);
}

// Subtracting +0 and adding -0 change nothing, so absent parts keep the sign of a zero.
NBK_INLINE float nbk_level_for(const nbk_quantized_layout *layout, nbk_group group, float value) {
  float quotient =
      nbk_can_divide(group.scale) ? (value - (group.offset + 0.0F)) / group.scale : 0.0F;
  if (quotient != quotient && !nbk_has_nan(layout->parts[NBK_PART_CODES].format)) quotient = 0;
  return quotient - (0.0F - group.zero_point);
}

// The search below needs this. True if there is no table.
NBK_INLINE bool nbk_table_ascends(const nbk_quantized_layout *layout) {
  const int32_t levels =
      layout->parts[NBK_PART_TABLE].data ? 1 << layout->parts[NBK_PART_CODES].format.bits : 0;
  for (int32_t code = 1; code < levels; ++code) {
    if (!(nbk_table_level(layout, code - 1) <= nbk_table_level(layout, code))) return false;
  }
  return true;
}

// For signs and tables: the code of the nearest level. A tie takes the lower one, but 0 is
// positive.
NBK_INLINE float nbk_nearest_code(const nbk_quantized_layout *layout, float level) {
  if (layout->is_signs) return level < 0 ? 0.0F : 1.0F;
  if (level != level) level = 0;
  int32_t code = 0;
  for (int32_t step = 1 << (layout->parts[NBK_PART_CODES].format.bits - 1); step > 0; step /= 2) {
    const float between = nbk_product(
        nbk_table_level(layout, code + step - 1) + nbk_table_level(layout, code + step), 0.5F);
    if (level > between) code += step;
  }
  return (float)code;
}

#endif  // CPP_KERNELS_COMMON_MATH_SCALE_RULES_H
