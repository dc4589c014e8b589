// The direct kernels route for themselves where they can. Any other call is the two ops' kernels.
#include "cpp/kernels/moe/direct/config.h"
#include "cpp/kernels/moe/params.cuh"
#include "cpp/kernels/moe/routed_moe/plan.h"

nbk_status nbk_routed_moe_cuda(const nbk_routed_moe_plan *plan, const nbk_launch_context *context) {
  bool is_taken = false;
  if (nbk_suits_direct_blocks(&plan->route))
    NBK_TRY(nbk::moe::direct::try_launch(plan->moe, plan->route, *context, &is_taken));
  if (is_taken) return NBK_OK;
  NBK_TRY(nbk_route_cuda(&plan->route, context));
  return nbk_moe_cuda(&plan->moe, context);
}

nbk_status nbk_routed_moe_cuda_load(nbk_queue queue) {
  NBK_TRY(nbk_route_cuda_load(queue));
  return nbk_moe_cuda_load(queue);
}
