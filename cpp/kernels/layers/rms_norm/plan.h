// A validated norm whose output has elements, as both back ends take it.
#ifndef CPP_KERNELS_LAYERS_RMS_NORM_PLAN_H
#define CPP_KERNELS_LAYERS_RMS_NORM_PLAN_H

#include "cpp/kernels/common/host/operands.h"
#include "cpp/kernels/common/math/row_floats.h"

NBK_BEGIN_C

typedef struct nbk_rms_norm_plan {
  nbk_rows out;
  nbk_rows sum;  // This and the residual have no data if absent.
  nbk_rows residual;
  nbk_rows x;
  nbk_rows weight;
  int64_t rows;
  int32_t columns;
  float epsilon;
} nbk_rms_norm_plan;

// Rounded whether or not it is written, so that asking for the sum does not change `out`.
NBK_INLINE float nbk_add_residual(const nbk_rms_norm_plan *plan, float x, float residual) {
  const nbk_dtype dtype = plan->residual.dtype;
  return nbk_float_of_code(dtype, nbk_code_of_float(dtype, x + residual, NBK_OVERFLOW_NONFINITE));
}

void nbk_rms_norm_cpu(const nbk_rms_norm_plan *plan);
nbk_status nbk_rms_norm_cuda(const nbk_rms_norm_plan *plan, const nbk_launch_context *context);
nbk_status nbk_rms_norm_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_LAYERS_RMS_NORM_PLAN_H
