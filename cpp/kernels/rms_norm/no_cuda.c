// For builds without CUDA, whose stand-in runtime refuses every kernel.
#include "cpp/kernels/rms_norm/plan.h"

nbk_status nbk_rms_norm_cuda_load(nbk_queue queue) { return nbk_runtime_load(queue, NULL); }

nbk_status nbk_rms_norm_cuda(const nbk_rms_norm_plan *plan, const nbk_site *site) {
  (void)plan;
  return nbk_rms_norm_cuda_load(site->queue);
}
