// The steps from nbk_moe's arguments to its plan, which nbk_routed_moe takes too.
#ifndef CPP_KERNELS_MOE_REQUEST_H
#define CPP_KERNELS_MOE_REQUEST_H

#include <nibkern/kernels/moe/moe.h>

#include "cpp/kernels/common/host/operands.h"
#include "cpp/kernels/moe/plan.h"
#include "cpp/kernels/moe/stack/desc.h"

typedef struct nbk_moe_request {
  nbk_moe_options options;  // `all_experts` is never 0 for "the same".
  nbk_stack_desc up;
  nbk_stack_desc down;
  const nbk_view *out;
  const nbk_view *x;
} nbk_moe_request;

// Checks and lists all but the ids and weights. `operands` then points into `request`.
nbk_status nbk_add_moe_operands(nbk_operands *operands, const nbk_view *out, const nbk_view *x,
                                const nbk_stack *up, const nbk_stack *down,
                                const nbk_moe_options *options, nbk_moe_request *request);

// Validates the operands, which by now have any ids and weights. A plan with no tokens is not to
// be run.
nbk_status nbk_plan_moe(const nbk_operands *operands, const nbk_exec *exec,
                        const nbk_moe_request *request, const nbk_view *ids,
                        const nbk_view *weights, nbk_launch_context *context, nbk_moe_plan *plan);

nbk_status nbk_run_moe(const nbk_moe_request *request, const nbk_moe_plan *plan,
                       const nbk_launch_context *context);

#endif  // CPP_KERNELS_MOE_REQUEST_H
