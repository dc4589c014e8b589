// Picks the kernel family for a cast.
#include "cpp/kernels/common/device/element.cuh"
#include "cpp/kernels/convert/cast/variant.cuh"

nbk_status nbk_cast_cuda(const nbk_cast_plan *plan, const nbk_launch_context *context) {
  if (plan->walk.axes[0].step.out != 1 || !nbk::is_natural(plan->in, plan->from.bits) ||
      !nbk::is_natural(plan->out, plan->to.bits)) {
    return nbk::cast::launch_general(*plan, *context);
  }
  if (plan->transposed_axis != 0) return nbk::cast::launch_tiles(*plan, *context);
  return nbk::cast::launch_rows(*plan, *context);
}

nbk_status nbk_cast_cuda_load(nbk_queue queue) {
  NBK_TRY(nbk::cast::preload_rows(queue));
  NBK_TRY(nbk::cast::preload_tiles(queue));
  return nbk::cast::preload_general(queue);
}
