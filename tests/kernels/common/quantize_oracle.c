#include "tests/kernels/common/quantize_oracle.h"

#include <float.h>
#include <stdlib.h>

#include "tests/support/harness.h"
#include "tests/support/oracle.h"

typedef struct summary {
  float low;
  float high;
  bool is_nonfinite;
  double weight;
  double count;
} summary;

static float get(const nbk_view *view, int64_t index) {
  const long double value = oracle_value(view->dtype, test_get(view, index));
  return (float)(isfinite(value) ? fminl(fmaxl(value, -FLT_MAX), FLT_MAX) : value);
}

static void set(const nbk_view *view, int64_t index, float value) {
  test_set(view, index,
           oracle_code(view->dtype, value, NBK_OVERFLOW_SATURATE, NBK_ROUND_NEAREST_EVEN));
}

static float extreme_of(nbk_dtype dtype, long double infinity) {
  return (float)oracle_value(
      dtype, oracle_code(dtype, infinity, NBK_OVERFLOW_SATURATE, NBK_ROUND_NEAREST_EVEN));
}

static bool is_signs(const nbk_quantized *q) {
  return q->codes.dtype == NBK_U1 && !q->table.dtype && !q->zero_points.dtype;
}

static int64_t group_of(const nbk_quantized *q, int64_t index) {
  int64_t group = 0;
  int64_t weight = 1;
  for (int32_t axis = q->codes.rank - 1; axis >= 0; --axis) {
    const int64_t along = index % q->codes.shape[axis];
    int64_t own = q->group[axis] ? along / q->group[axis] : 0;
    if (axis == q->codes.rank - 1 && q->group_index.dtype)
      own = (int64_t)get(&q->group_index, along);
    group += own * weight;
    weight *= q->scales.shape[axis];
    index /= q->codes.shape[axis];
  }
  return group;
}

static float scale_of(const nbk_quantized *q, int64_t group) {
  const float scale = get(&q->scales, group);
  if (!q->tensor_scale.dtype) return scale;
  const float factor = get(&q->tensor_scale, 0);
  const float both = q->flags & NBK_QUANTIZED_DIVIDES ? scale / factor : scale * factor;
  if (!isfinite(scale) || !isfinite(factor)) return both;
  return isnan(both) ? 0 : fminf(fmaxf(both, -FLT_MAX), FLT_MAX);
}

void oracle_dequantize(const nbk_view *out, const nbk_quantized *in) {
  for (int64_t i = 0; i < nbk_view_count(out); ++i) {
    const int64_t group = group_of(in, i);
    float value = get(&in->codes, i);
    if (in->table.dtype) value = get(&in->table, (int64_t)value);
    if (is_signs(in)) value = value == 0 ? -1 : 1;
    if (in->zero_points.dtype) value -= get(&in->zero_points, group);
    value *= scale_of(in, group);
    if (in->offsets.dtype) value += get(&in->offsets, group);
    set(out, i, value);
  }
}

static float amax_of(summary found) {
  return found.is_nonfinite ? NAN : fmaxf(fabsf(found.low), fabsf(found.high));
}

static float bounded(float value, float least, float greatest) {
  return isnan(value) ? NAN : fminf(fmaxf(value, least), greatest);
}

static float power_of_two(float amax, float highest, bool rounds_up) {
  if (isnan(amax)) return NAN;
  int exponent = amax > 0 ? ilogbf(amax) - ilogbf(highest) : -127;
  if (rounds_up && amax > ldexpl(highest, exponent)) ++exponent;
  return ldexpf(1, nbk_min(nbk_max(exponent, -127), 127));
}

static void choose_scale(const nbk_quantized *out, int64_t group, summary found,
                         nbk_scale_rule rule) {
  const float lowest = extreme_of(out->codes.dtype, -INFINITY);
  const float highest = out->table.dtype ? 1 : extreme_of(out->codes.dtype, INFINITY);
  const float amax = amax_of(found);
  if (out->scales.dtype == NBK_F8_E8M0) {
    set(&out->scales, group, power_of_two(amax, highest, rule == NBK_SCALE_ROUND_UP));
    return;
  }
  const float steps = highest - lowest;
  float scale = amax / (highest + (rule == NBK_SCALE_FULL_RANGE ? 0.5F : 0));
  if (is_signs(out)) scale = (float)(found.weight / (found.count * 0x1p24) * amax);
  if (out->zero_points.dtype && !isnan(amax)) {
    scale = isinf(found.high - found.low) ? found.high / steps - found.low / steps
                                          : (found.high - found.low) / steps;
  }
  if (out->tensor_scale.dtype) {
    const float factor = get(&out->tensor_scale, 0);
    scale = out->flags & NBK_QUANTIZED_DIVIDES ? scale * factor : scale / factor;
  }
  if (out->scales.dtype == NBK_F16 && !is_signs(out) && scale < 0x1p-14F)
    scale = ldexpf(ceilf(ldexpf(scale, 24)), -24);
  const float least = is_signs(out) ? 0 : fmaxf((float)oracle_value(out->scales.dtype, 1), FLT_MIN);
  set(&out->scales, group, bounded(scale, least, extreme_of(out->scales.dtype, INFINITY)));
  if (!out->zero_points.dtype) return;
  set(&out->zero_points, group,
      isnan(amax) ? lowest : fminf(lowest - found.low / scale_of(out, group), highest));
}

static void choose_tensor_scale(const nbk_quantized *out, summary whole) {
  const float amax = amax_of(whole);
  const float reach = extreme_of(out->codes.dtype, INFINITY) * 448;
  const float factor = out->flags & NBK_QUANTIZED_DIVIDES
                           ? bounded(reach / amax, 448 / 0x1p127F, 0x1p126F)
                           : bounded(amax / reach, FLT_MIN, 0x1p127F / 448);
  set(&out->tensor_scale, 0, amax == 0 ? 1 : factor);
}

static void include(summary *found, float value) {
  found->is_nonfinite |= !isfinite(value);
  found->low = fminf(found->low, value);
  found->high = fmaxf(found->high, value);
  found->count += 1;
}

static void choose_scales(const nbk_quantized *out, const nbk_view *in,
                          const nbk_quantize_options *options) {
  const int64_t groups = nbk_view_count(&out->scales);
  summary *found = calloc((size_t)groups + 1, sizeof *found);
  REQUIRE(found, "out of memory");
  for (int64_t i = 0; i < nbk_view_count(in); ++i) {
    const float value = get(in, i);
    include(&found[group_of(out, i)], value);
    include(&found[groups], value);
  }
  for (int64_t i = 0; is_signs(out) && i < nbk_view_count(in); ++i) {
    summary *own = &found[group_of(out, i)];
    if (amax_of(*own) > 0) own->weight += rint(fabsf(get(in, i)) / amax_of(*own) * 0x1p24);
  }
  if (out->tensor_scale.dtype && !options->flags) choose_tensor_scale(out, found[groups]);
  for (int64_t group = 0; group < groups; ++group)
    choose_scale(out, group, found[group], options->rule);
  free(found);
}

static float table_code(const nbk_view *table, float level) {
  float code = 0;
  for (int64_t i = 1; i < table->shape[0]; ++i)
    code += level > (get(table, i - 1) + get(table, i)) / 2 ? 1.0F : 0.0F;
  return code;
}

void oracle_quantize(const nbk_quantized *out, const nbk_view *in,
                     const nbk_quantize_options *options) {
  if (options->rule != NBK_SCALE_SUPPLIED) choose_scales(out, in, options);
  for (int64_t i = 0; i < nbk_view_count(in); ++i) {
    const int64_t group = group_of(out, i);
    const float scale = scale_of(out, group);
    float level = get(in, i);
    if (out->offsets.dtype) level -= get(&out->offsets, group);
    level = scale == 0 || isnan(scale) ? 0 : level / scale;
    const bool keeps_nan =
        isnan(oracle_value(out->codes.dtype, oracle_code(out->codes.dtype, NAN, 0, 0)));
    if (isnan(level) && !keeps_nan) level = 0;
    if (out->zero_points.dtype) level += get(&out->zero_points, group);
    if (is_signs(out)) level = level < 0 ? 0 : 1;
    set(&out->codes, i, out->table.dtype ? table_code(&out->table, level) : level);
  }
}
