// For builds without CUDA, whose stand-in runtime refuses every kernel.
#include "cpp/kernels/argmax/plan.h"

nbk_status nbk_argmax_cuda_load(nbk_queue queue) { return nbk_runtime_load(queue, NULL); }

nbk_status nbk_argmax_cuda(const nbk_argmax_plan *plan, const nbk_site *site) {
  (void)plan;
  return nbk_argmax_cuda_load(site->queue);
}
