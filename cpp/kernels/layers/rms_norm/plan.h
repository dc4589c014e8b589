// A validated norm whose output has elements, and the steps of it that both back ends share.
#ifndef CPP_KERNELS_LAYERS_RMS_NORM_PLAN_H
#define CPP_KERNELS_LAYERS_RMS_NORM_PLAN_H

#include "cpp/kernels/layers/fp8_rows.h"

NBK_BEGIN_C

// The views that have leading axes. With scales, the output is fp8 codes.
enum { NBK_NORM_X, NBK_NORM_RESIDUAL, NBK_NORM_SUM, NBK_NORM_OUT, NBK_NORM_SCALES, NBK_NORM_VIEWS };

typedef struct nbk_norm_axis {
  int64_t extent;
  int64_t bytes[NBK_NORM_VIEWS];  // Strides.
} nbk_norm_axis;

typedef struct nbk_norm_formula {
  float epsilon;
  float weight_offset;  // 1, or -0, which changes no weight. An absent weight counts as 0.
  float scale;
  bool subtracts_mean;
  bool adds_first;  // The residual, to x,
  bool adds_last;   // or to the result.
} nbk_norm_formula;

// Absent views have no data.
typedef struct nbk_rms_norm_plan {
  nbk_rows views[NBK_NORM_VIEWS];  // Their first rows. `has_packets` speaks for all.
  nbk_rows weight;
  nbk_rows bias;
  nbk_norm_formula formula;
  bool has_groups;  // Of fp8 codes.
  int32_t columns;
  int32_t rank;  // Of `axes`: at least 1.
  int64_t rows;
  nbk_norm_axis axes[NBK_MAX_RANK];  // Innermost first, and merged where all views allow.
} nbk_rms_norm_plan;

typedef struct nbk_norm_row {
  nbk_rows of[NBK_NORM_VIEWS];
} nbk_norm_row;

NBK_INLINE nbk_norm_row nbk_find_norm_row(const nbk_rms_norm_plan *plan, int64_t row) {
  nbk_norm_row found;
  NBK_UNROLL
  for (int i = 0; i < NBK_NORM_VIEWS; ++i) found.of[i] = plan->views[i];
  for (int32_t axis = 0; axis < plan->rank; ++axis) {
    int64_t index = row;
    if (axis + 1 < plan->rank) {
      row /= plan->axes[axis].extent;
      index -= row * plan->axes[axis].extent;
    }
    NBK_UNROLL
    for (int i = 0; i < NBK_NORM_VIEWS; ++i) {
      if (found.of[i].data) found.of[i].data += index * plan->axes[axis].bytes[i];
    }
  }
  return found;
}

NBK_INLINE nbk_fp8_row nbk_norm_fp8_row(const nbk_rms_norm_plan *plan, const nbk_norm_row *row) {
  const nbk_fp8_row out = {row->of[NBK_NORM_OUT], row->of[NBK_NORM_SCALES], 0, plan->columns,
                           plan->has_groups,      row->of[NBK_NORM_X].dtype};
  return out;
}

// Rounded whether or not it is written, so that asking for the sum does not change `out`.
NBK_INLINE float nbk_add_residual(const nbk_rms_norm_plan *plan, float x, float residual) {
  return nbk_rounded_to(plan->views[NBK_NORM_RESIDUAL].dtype, x + residual);
}

void nbk_rms_norm_cpu(const nbk_rms_norm_plan *plan);
nbk_status nbk_rms_norm_cuda(const nbk_rms_norm_plan *plan, const nbk_launch_context *context);
nbk_status nbk_rms_norm_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_LAYERS_RMS_NORM_PLAN_H
