#include "cpp/kernels/common/cpu/chunks.h"
#include "cpp/kernels/common/cpu/float_mode.h"
#include "cpp/kernels/convert/quantize/groups.h"

// Adds a box's values to `found`: to its range or, once that is known, to its weight.
static void scan(const nbk_quantized_layout *layout, const nbk_box *box, bool weighs,
                 nbk_share *found) {
  const nbk_part *plain = &layout->parts[NBK_PART_PLAIN];
  float values[NBK_CHUNK];
  nbk_share sum = *found;
  for (int64_t row = 0; row < box->rows; ++row) {
    const int64_t start = nbk_box_row(layout, box, row);
    for (int64_t first = 0; first < box->extents[0]; first += NBK_CHUNK) {
      const int64_t count = nbk_min(box->extents[0] - first, NBK_CHUNK);
      nbk_cpu_load_floats(plain, start + first * plain->step, count, values);
      for (int64_t i = 0; weighs && i < count; ++i)
        sum.weight += nbk_weight(values[i], nbk_amax(sum.range));
      for (int64_t i = 0; !weighs && i < count; ++i) sum.range = nbk_include(sum.range, values[i]);
    }
  }
  *found = sum;
}

static void write_tensor_scale(const nbk_quantize_plan *plan) {
  const nbk_quantized_layout whole = nbk_as_one_group(&plan->quantizer.layout);
  const nbk_box box = nbk_box_of(&whole, 0);
  nbk_share found = {0};
  scan(&whole, &box, false, &found);
  nbk_write_tensor_scale(&plan->quantizer, found.range);
}

static void write_scales(const nbk_quantize_plan *plan) {
  const nbk_quantized_layout *layout = &plan->quantizer.layout;
  const int64_t groups = nbk_count_groups(layout);
  for (int64_t group = 0; group < groups; ++group) {
    const nbk_box box = nbk_box_of(layout, group);
    nbk_share found = {0};
    scan(layout, &box, false, &found);
    if (layout->is_signs) scan(layout, &box, true, &found);
    const float mean =
        nbk_mean_magnitude(found.weight, box.rows * box.extents[0], nbk_amax(found.range));
    nbk_choose_group(&plan->quantizer, &box.corner, found.range, mean, true);
  }
}

static void to_codes(const nbk_quantized_layout *layout, nbk_group group, float *values,
                     int64_t count) {
  for (int64_t i = 0; i < count; ++i) values[i] = nbk_level_for(layout, group, values[i]);
  for (int64_t i = 0; !nbk_has_plain_codes(layout) && i < count; ++i)
    values[i] = nbk_nearest_code(layout, values[i]);
}

void nbk_quantize_cpu(const nbk_quantize_plan *plan) {
  const fenv_t callers = nbk_enter_default_mode();
  if (plan->computes_tensor_scale) write_tensor_scale(plan);
  if (plan->computes_scales) write_scales(plan);
  nbk_cpu_map(&plan->quantizer.layout, NBK_PART_CODES, NBK_PART_PLAIN, to_codes,
              NBK_OVERFLOW_SATURATE);
  fesetenv(&callers);
}
