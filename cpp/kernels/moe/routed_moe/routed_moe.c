#include <nibkern/kernels/moe/routed_moe/routed_moe.h>

#include "cpp/kernels/moe/request.h"
#include "cpp/kernels/moe/route/request.h"
#include "cpp/kernels/moe/routed_moe/plan.h"

nbk_status nbk_routed_moe(const nbk_exec *exec, const nbk_view *out, const nbk_view *ids,
                          const nbk_view *weights, const nbk_view *logits, const nbk_view *x,
                          const nbk_stack *up, const nbk_stack *down,
                          const nbk_route_options *route_options, const nbk_moe_options *options) {
  nbk_moe_request request;
  nbk_operands operands = {.op = __func__};
  NBK_TRY(nbk_add_moe_operands(&operands, out, x, up, down, options, &request));
  nbk_routed_moe_plan plan;
  NBK_TRY(nbk_add_route_operands(&operands, ids, weights, logits, x->shape[0], "route_options",
                                 route_options, &plan.route));
  if (plan.route.experts > request.options.all_experts) {
    return NBK_FAIL(NBK_INVALID, __func__,
                    "logits has %d columns, and the model has %d experts; see options->all_experts",
                    plan.route.experts, request.options.all_experts);
  }
  nbk_launch_context context;
  NBK_TRY(nbk_plan_moe(&operands, exec, &request, ids, weights, &context, &plan.moe));
  if (plan.moe.tokens == 0) return NBK_OK;
  if (plan.route.choices == 0) return nbk_run_moe(&request, &plan.moe, &context);
  plan.route.faults = plan.moe.faults;
  return context.on_gpu ? nbk_routed_moe_cuda(&plan, &context)
                        : nbk_routed_moe_cpu(&plan, &request.up, &request.down, &context);
}
