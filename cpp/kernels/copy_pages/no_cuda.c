// For builds without CUDA, whose stand-in runtime refuses every kernel.
#include "cpp/kernels/copy_pages/plan.h"

nbk_status nbk_copy_pages_cuda_load(nbk_queue queue) { return nbk_runtime_load(queue, NULL); }

nbk_status nbk_copy_pages_cuda(const nbk_copy_pages_plan *plan, const nbk_site *site) {
  (void)plan;
  return nbk_copy_pages_cuda_load(site->queue);
}
