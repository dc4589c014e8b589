// Finds the elements of one group, for the code that measures groups in any layout.
#ifndef CPP_KERNELS_CONVERT_QUANTIZE_GROUPS_H
#define CPP_KERNELS_CONVERT_QUANTIZE_GROUPS_H

#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/convert/quantize/plan.h"

typedef struct nbk_box {
  nbk_row corner;
  int64_t extents[NBK_MAX_RANK];  // Shorter than the layout's groups at its edges.
  int64_t rows;
} nbk_box;

NBK_INLINE int64_t nbk_count_groups(const nbk_quantized_layout *layout) {
  int64_t groups = 1;
  for (int32_t i = 0; i < layout->rank; ++i) groups *= layout->axes[i].groups;
  return groups;
}

NBK_INLINE nbk_box nbk_box_of(const nbk_quantized_layout *layout, int64_t group) {
  nbk_box box = {nbk_first_row(layout), {0}, 1};
  for (int32_t i = 0; i < layout->rank; ++i) {
    const nbk_grouped_axis *axis = &layout->axes[i];
    const int64_t along = group % axis->groups;
    nbk_advance(&box.corner, axis, along * axis->group, along);
    box.extents[i] = nbk_min(axis->group, axis->extent - along * axis->group);
    if (i > 0) box.rows *= box.extents[i];
    group /= axis->groups;
  }
  return box;
}

// The position in the plain part at which one of the box's rows starts.
NBK_INLINE int64_t nbk_box_row(const nbk_quantized_layout *layout, const nbk_box *box,
                               int64_t row) {
  int64_t position = box->corner.at[NBK_PART_PLAIN];
  int32_t i = 1;
  for (; i + 1 < layout->rank; ++i) {
    position += row % box->extents[i] * layout->axes[i].step[NBK_PART_PLAIN];
    row /= box->extents[i];
  }
  return position + row * layout->axes[i].step[NBK_PART_PLAIN];
}

// The same tensor as one group, which is what a tensor scale measures.
NBK_INLINE nbk_quantized_layout nbk_as_one_group(const nbk_quantized_layout *layout) {
  nbk_quantized_layout whole = *layout;
  for (int32_t i = 0; i < whole.rank; ++i) {
    whole.axes[i].group = whole.axes[i].extent;
    whole.axes[i].groups = 1;
  }
  return whole;
}

#endif  // CPP_KERNELS_CONVERT_QUANTIZE_GROUPS_H
