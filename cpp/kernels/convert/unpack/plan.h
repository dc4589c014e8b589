// A validated unpacking of a weight that a GPU packed. Other weights are views, which need no
// kernel.
#ifndef CPP_KERNELS_CONVERT_UNPACK_PLAN_H
#define CPP_KERNELS_CONVERT_UNPACK_PLAN_H

#include "cpp/kernels/common/weight/desc.h"

NBK_BEGIN_C

typedef struct nbk_unpack_plan {
  nbk_matrix in;
  nbk_weight_layout layout;
  nbk_rows out;
  nbk_overflow overflow;  // Never the default.
} nbk_unpack_plan;

nbk_status nbk_unpack_cuda(const nbk_unpack_plan *plan, const nbk_launch_context *context);
nbk_status nbk_unpack_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_CONVERT_UNPACK_PLAN_H
