// A validated routing and its mixture of experts, with at least one token.
#ifndef CPP_KERNELS_MOE_ROUTED_MOE_PLAN_H
#define CPP_KERNELS_MOE_ROUTED_MOE_PLAN_H

#include "cpp/kernels/moe/plan.h"
#include "cpp/kernels/moe/route/plan.h"
#include "cpp/kernels/moe/stack/desc.h"

NBK_BEGIN_C

typedef struct nbk_routed_moe_plan {
  nbk_route_plan route;  // It has choices.
  nbk_moe_plan moe;
} nbk_routed_moe_plan;

nbk_status nbk_routed_moe_cpu(const nbk_routed_moe_plan *plan, const nbk_stack_desc *up,
                              const nbk_stack_desc *down, const nbk_launch_context *context);
nbk_status nbk_routed_moe_cuda(const nbk_routed_moe_plan *plan, const nbk_launch_context *context);
nbk_status nbk_routed_moe_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_MOE_ROUTED_MOE_PLAN_H
