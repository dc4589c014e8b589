// For builds without CUDA, whose stand-in runtime refuses every kernel.
#include "cpp/kernels/embed/plan.h"

nbk_status nbk_embed_cuda_load(nbk_queue queue) { return nbk_runtime_load(queue, NULL); }

nbk_status nbk_embed_cuda(const nbk_embed_plan *plan, const nbk_site *site) {
  (void)plan;
  return nbk_embed_cuda_load(site->queue);
}
