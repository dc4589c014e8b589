// For builds without CUDA, whose stand-in runtime refuses every kernel.
#include "cpp/kernels/append/plan.h"

nbk_status nbk_append_cuda_load(nbk_queue queue) { return nbk_runtime_load(queue, NULL); }

nbk_status nbk_append_cuda(const nbk_append_plan *plan, const nbk_site *site) {
  (void)plan;
  return nbk_append_cuda_load(site->queue);
}
