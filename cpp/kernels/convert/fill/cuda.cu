// Picks the kernel family for a fill.
#include "cpp/kernels/convert/fill/launchers.cuh"

nbk_status nbk_fill_cuda(const nbk_fill_plan *plan, const nbk_launch_context *context) {
  if (nbk::fill::suits_rows(*plan)) return nbk::fill::launch_rows(*plan, *context);
  return nbk::fill::launch_general(*plan, *context);
}

nbk_status nbk_fill_cuda_load(nbk_queue queue) {
  NBK_TRY(nbk::fill::preload_rows(queue));
  return nbk::fill::preload_general(queue);
}
