#include "cpp/kernels/moe/cpu/experts.h"
#include "cpp/kernels/moe/route/request.h"
#include "cpp/kernels/moe/routed_moe/plan.h"

// The experts refuse some stacks only if a token takes the odd one out. That must be known before
// the ids are written, so each token is first routed on the side.
static nbk_status check_chosen(const nbk_routed_moe_plan *plan, const nbk_stack_desc *up,
                               const nbk_stack_desc *down, const nbk_launch_context *context) {
  if (plan->route.has_given_ids) return nbk_moe_cpu_check(&plan->moe, up, down, context);
  int32_t ids[NBK_ROUTE_MOST_CHOICES];
  float weights[NBK_ROUTE_MOST_CHOICES];
  nbk_routed_moe_plan one = *plan;
  one.route.tokens = one.moe.tokens = 1;
  one.route.ids = one.moe.ids = (nbk_rows){(uint8_t *)ids, 0, sizeof *ids, NBK_I32, false};
  one.route.weights = (nbk_rows){(uint8_t *)weights, 0, sizeof *weights, NBK_F32, false};
  one.route.faults.word = NULL;
  for (int64_t token = 0; token < plan->route.tokens; ++token) {
    one.route.logits.data = nbk_address_in(&plan->route.logits, token, 0);
    nbk_route_cpu(&one.route);
    NBK_TRY(nbk_moe_cpu_check(&one.moe, up, down, context));
  }
  return NBK_OK;
}

nbk_status nbk_routed_moe_cpu(const nbk_routed_moe_plan *plan, const nbk_stack_desc *up,
                              const nbk_stack_desc *down, const nbk_launch_context *context) {
  if (!plan->route.faults.word)
    NBK_TRY(nbk_refuse_route_faults(context->queue.op, "route_options", &plan->route));
  if (nbk_can_experts_differ(up) || nbk_can_experts_differ(down))
    NBK_TRY(check_chosen(plan, up, down, context));
  nbk_route_cpu(&plan->route);
  return nbk_moe_cpu(&plan->moe, up, down, context);
}
