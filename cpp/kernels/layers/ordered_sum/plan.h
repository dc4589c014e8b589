// A validated sum whose output has elements, as both back ends take it.
#ifndef CPP_KERNELS_LAYERS_ORDERED_SUM_PLAN_H
#define CPP_KERNELS_LAYERS_ORDERED_SUM_PLAN_H

#include "cpp/kernels/common/host/operands.h"
#include "cpp/kernels/common/host/rows.h"

NBK_BEGIN_C

typedef struct nbk_ordered_sum_plan {
  nbk_rows out;
  nbk_rows residual;
  nbk_rows first;  // It has packets only if every term has.
  int64_t term_bytes;
  int64_t count;
  int64_t rows;
  int64_t columns;
  float start;  // What the terms are added to.
} nbk_ordered_sum_plan;

void nbk_ordered_sum_cpu(const nbk_ordered_sum_plan *plan);
nbk_status nbk_ordered_sum_cuda(const nbk_ordered_sum_plan *plan,
                                const nbk_launch_context *context);
nbk_status nbk_ordered_sum_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_LAYERS_ORDERED_SUM_PLAN_H
