// The fp8 output of the norm and the gate, with the scales and codes of nbk_quantize.
#ifndef CPP_KERNELS_LAYERS_FP8_ROWS_H
#define CPP_KERNELS_LAYERS_FP8_ROWS_H

#include "cpp/kernels/common/math/row_floats.h"
#include "cpp/kernels/common/math/scale_rules.h"

NBK_BEGIN_C

enum { NBK_FP8_GROUP = 128 };

// That a checked view has the shape of another.
nbk_status nbk_check_shaped_like(const char *op, nbk_operand given, nbk_operand like);

// Checks that `given` is such an output in the shape of `like`, and lists its codes and scales.
nbk_status nbk_add_fp8_output(nbk_operands *operands, const nbk_quantized *given,
                              const char *like_name, const nbk_view *like,
                              nbk_quantized_parts *out);

// Whether a row of a checked output has more than one scale.
bool nbk_has_fp8_groups(const nbk_quantized *out);

NBK_INLINE float nbk_rounded_to(nbk_dtype dtype, float value) {
  return nbk_float_of_code(dtype, nbk_code_of_float(dtype, value, NBK_OVERFLOW_NONFINITE));
}

// nbk_quantize's rules for this scheme. Inlined, they fold into constants.
NBK_INLINE void nbk_describe_fp8(nbk_quantizer *rules) {
  __builtin_memset(rules, 0, sizeof *rules);
  rules->layout.parts[NBK_PART_CODES].format = nbk_format_of(NBK_F8_E4M3);
  rules->highest_code = 448;
  rules->least_scale = FLT_MIN;
  rules->greatest_scale = FLT_MAX;
}

NBK_INLINE float nbk_fp8_scale(float amax) {
  nbk_quantizer rules;
  nbk_describe_fp8(&rules);
  const nbk_range range = {0, amax};
  return nbk_ideal_scale(&rules, range, 0);
}

NBK_INLINE float nbk_fp8_level(float value, float scale) {
  nbk_quantizer rules;
  nbk_describe_fp8(&rules);
  const nbk_group group = {scale, 0.0F, -0.0F};
  return nbk_level_for(&rules.layout, group, value);
}

typedef struct nbk_fp8_row {
  nbk_rows codes;
  nbk_rows scales;
  int64_t row;
  int64_t columns;
  bool has_groups;
  nbk_dtype rounding;  // Values are rounded to this first.
} nbk_fp8_row;

// On the CPU. It asks for each value twice.
void nbk_write_fp8_row(const nbk_fp8_row *out, float (*value_at)(const void *state, int64_t column),
                       const void *state);

NBK_END_C

#endif  // CPP_KERNELS_LAYERS_FP8_ROWS_H
