// Reads the parts of a quantized layout, and computes values from them. Both back ends use this
// code, which is why they agree.
#ifndef CPP_KERNELS_COMMON_MATH_QUANTIZED_VALUES_H
#define CPP_KERNELS_COMMON_MATH_QUANTIZED_VALUES_H

#include <float.h>
#include <nibkern/types/words.h>

#include "cpp/kernels/common/host/quantized_layout.h"
#include "cpp/kernels/common/math/element.h"

// Where a row starts in each strided part.
typedef struct nbk_row {
  int64_t at[NBK_STRIDED_PARTS];
} nbk_row;

// What the elements of one group share. Absent parts get values that change nothing, not even -0.
typedef struct nbk_group {
  float scale;  // With the tensor scale applied.
  float zero_point;
  float offset;
} nbk_group;

// A product that is not fused into the next sum. C11 fuses nothing across statements.
NBK_INLINE float nbk_product(float a, float b) {
#ifdef __CUDA_ARCH__
  return __fmul_rn(a, b);
#else
  return a * b;
#endif
}

NBK_INLINE float nbk_read_as(nbk_dtype dtype, const nbk_part *part, int64_t position) {
  const nbk_format format = nbk_format_of(dtype);
  const uint32_t code = (uint32_t)nbk_read_element(part->data, position, format.bits);
  float value;
  nbk_unpack(dtype, &value, &code, 1);
  return value;
}

// An element of a narrow format. The cases let the codec fold down to the usual ones.
NBK_INLINE float nbk_read_narrow(const nbk_part *part, int64_t position) {
  switch (part->format.dtype) {
    case NBK_BF16: return nbk_read_as(NBK_BF16, part, position);
    case NBK_F16: return nbk_read_as(NBK_F16, part, position);
    case NBK_F32: return nbk_read_as(NBK_F32, part, position);
    case NBK_F8_E8M0: return nbk_read_as(NBK_F8_E8M0, part, position);
    case NBK_F8_E4M3: return nbk_read_as(NBK_F8_E4M3, part, position);
    default:
      return nbk_decode(part->format,
                        (uint32_t)nbk_read_element(part->data, position, part->format.bits));
  }
}

// An element of any format. A finite one stays finite.
NBK_INLINE float nbk_read_float(const nbk_part *part, int64_t position) {
  if (nbk_is_narrow(part->format)) return nbk_read_narrow(part, position);
  const uint64_t wide =
      nbk_decode_wide(part->format, nbk_read_element(part->data, position, part->format.bits));
  const bool is_infinite = part->format.dtype == NBK_F64 && fabs(nbk_f64_from_bits(wide)) > DBL_MAX;
  return nbk_f32_from_bits((uint32_t)nbk_encode_wide(
      nbk_format_of(NBK_F32), part->format.kind, wide,
      is_infinite ? NBK_OVERFLOW_NONFINITE : NBK_OVERFLOW_SATURATE, NBK_ROUND_NEAREST_EVEN));
}

NBK_INLINE nbk_row nbk_first_row(const nbk_quantized_layout *layout) {
  nbk_row row;
  NBK_UNROLL
  for (int i = 0; i < NBK_STRIDED_PARTS; ++i) row.at[i] = layout->parts[i].start;
  return row;
}

// Moves along an axis by `index` elements, which are `group` groups.
NBK_INLINE void nbk_advance(nbk_row *row, const nbk_grouped_axis *axis, int64_t index,
                            int64_t group) {
  NBK_UNROLL
  for (int i = 0; i < NBK_STRIDED_PARTS; ++i)
    row->at[i] += (i < NBK_PART_SCALES ? index : group) * axis->step[i];
}

NBK_INLINE nbk_row nbk_row_at(const nbk_quantized_layout *layout, int64_t index) {
  nbk_row row = nbk_first_row(layout);
  for (int32_t i = 1; i < layout->rank; ++i) {
    const nbk_grouped_axis *axis = &layout->axes[i];
    const int64_t along = index % axis->extent;
    nbk_advance(&row, axis, along, along / axis->group);
    index /= axis->extent;
  }
  return row;
}

// Not checked against the number of groups.
NBK_INLINE int64_t nbk_group_of_column(const nbk_quantized_layout *layout, int64_t column) {
  const nbk_part *index = &layout->parts[NBK_PART_GROUP_INDEX];
  if (!index->data) return column / layout->axes[0].group;
  return (int32_t)nbk_read_element(index->data, index->start + column * index->step, 32);
}

NBK_INLINE float nbk_tensor_scale(const nbk_quantized_layout *layout) {
  const nbk_part *part = &layout->parts[NBK_PART_TENSOR_SCALE];
  return nbk_read_narrow(part, part->start);
}

NBK_INLINE float nbk_combine_scales(float scale, float factor, bool divides) {
  const float both = divides ? scale / factor : nbk_product(scale, factor);
  if (fabsf(both) <= FLT_MAX || !(fabsf(scale) <= FLT_MAX && fabsf(factor) <= FLT_MAX)) return both;
  // Finite factors stay finite, or a code of 0 would come back as NaN.
  return both != both ? 0.0F : copysignf(FLT_MAX, both);
}

NBK_INLINE float nbk_with_tensor_scale(const nbk_quantized_layout *layout, float scale) {
  if (!layout->parts[NBK_PART_TENSOR_SCALE].data) return scale;
  return nbk_combine_scales(scale, nbk_tensor_scale(layout), layout->divides);
}

// The group at a place that has been advanced along every axis.
NBK_INLINE nbk_group nbk_read_group(const nbk_quantized_layout *layout, const nbk_row *place) {
  const nbk_part *parts = layout->parts;
  nbk_group group = {nbk_read_narrow(&parts[NBK_PART_SCALES], place->at[NBK_PART_SCALES]), 0.0F,
                     -0.0F};
  group.scale = nbk_with_tensor_scale(layout, group.scale);
  if (parts[NBK_PART_ZERO_POINTS].data) {
    group.zero_point =
        nbk_read_narrow(&parts[NBK_PART_ZERO_POINTS], place->at[NBK_PART_ZERO_POINTS]);
  }
  if (parts[NBK_PART_OFFSETS].data) {
    group.offset = nbk_read_narrow(&parts[NBK_PART_OFFSETS], place->at[NBK_PART_OFFSETS]);
  }
  return group;
}

// Moves a row's place to one column, and returns its group. A bad group index gives a NaN scale.
NBK_INLINE nbk_group nbk_enter_column(const nbk_quantized_layout *layout, nbk_row *place,
                                      int64_t column) {
  const int64_t group = nbk_group_of_column(layout, column);
  const bool exists = group >= 0 && group < layout->axes[0].groups;
  nbk_advance(place, &layout->axes[0], column, exists ? group : 0);
  if (exists) return nbk_read_group(layout, place);
  nbk_report_fault(layout->faults, NBK_BAD_GROUP);
  const nbk_group missing = {NAN, 0.0F, -0.0F};
  return missing;
}

NBK_INLINE float nbk_table_level(const nbk_quantized_layout *layout, int32_t code) {
  const nbk_part *table = &layout->parts[NBK_PART_TABLE];
  return nbk_read_as(NBK_F32, table, table->start + code * table->step);
}

// Whether each code is its own level.
NBK_INLINE bool nbk_has_plain_codes(const nbk_quantized_layout *layout) {
  return !layout->is_signs && !layout->parts[NBK_PART_TABLE].data;
}

// From a code's own value.
NBK_INLINE float nbk_level_of(const nbk_quantized_layout *layout, float code) {
  if (nbk_has_plain_codes(layout)) return code;
  return layout->is_signs ? 2 * code - 1 : nbk_table_level(layout, (int32_t)code);
}

NBK_INLINE float nbk_value_of(nbk_group group, float level) {
  return nbk_product(level - group.zero_point, group.scale) + group.offset;
}

#endif  // CPP_KERNELS_COMMON_MATH_QUANTIZED_VALUES_H
