// A validated gate whose output has elements, as both back ends take it.
#ifndef CPP_KERNELS_LAYERS_GATE_PLAN_H
#define CPP_KERNELS_LAYERS_GATE_PLAN_H

#include "cpp/kernels/common/math/activation.h"
#include "cpp/kernels/layers/fp8_rows.h"

NBK_BEGIN_C

typedef struct nbk_gate_plan {
  nbk_rows out;
  nbk_rows gate;
  nbk_rows up;
  int64_t rows;
  int64_t columns;
  nbk_activation activation;
  float limit;
  nbk_rows scales;  // With data, `out` is fp8 codes.
  bool has_groups;
} nbk_gate_plan;

NBK_INLINE nbk_fp8_row nbk_gate_fp8_row(const nbk_gate_plan *plan, int64_t row) {
  const nbk_fp8_row out = {plan->out,     plan->scales,     row,
                           plan->columns, plan->has_groups, plan->gate.dtype};
  return out;
}

void nbk_gate_cpu(const nbk_gate_plan *plan);
nbk_status nbk_gate_cuda(const nbk_gate_plan *plan, const nbk_launch_context *context);
nbk_status nbk_gate_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_LAYERS_GATE_PLAN_H
