// Picks the kernel family for a cast.
#include "cpp/kernels/cast/variant.cuh"

namespace {

bool is_natural(const void *data, nbk_format format) {
  return format.bits >= 8 && reinterpret_cast<uintptr_t>(data) % (format.bits / 8) == 0;
}

}  // namespace

nbk_status nbk_cast_cuda(const nbk_cast_plan *plan, const nbk_site *site) {
  if (plan->walk.axes[0].step.out != 1 || !is_natural(plan->in, plan->from) ||
      !is_natural(plan->out, plan->to)) {
    return nbk::cast::launch_general(*plan, *site);
  }
  if (plan->transposed_axis != 0) return nbk::cast::launch_tiles(*plan, *site);
  return nbk::cast::launch_rows(*plan, *site);
}

nbk_status nbk_cast_cuda_load(nbk_queue queue) {
  NBK_TRY(nbk::cast::preload_rows(queue));
  NBK_TRY(nbk::cast::preload_tiles(queue));
  return nbk::cast::preload_general(queue);
}
