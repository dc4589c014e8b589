// For builds without CUDA, whose stand-in runtime refuses every kernel.
#include "cpp/kernels/weight/plan.h"

nbk_status nbk_pack_cuda_load(nbk_queue queue) { return nbk_runtime_load(queue, NULL); }

nbk_status nbk_unpack_cuda_load(nbk_queue queue) { return nbk_runtime_load(queue, NULL); }

nbk_status nbk_pack_cuda(const nbk_pack_plan *plan, const nbk_site *site) {
  (void)plan;
  return nbk_pack_cuda_load(site->queue);
}

nbk_status nbk_unpack_cuda(const nbk_unpack_plan *plan, const nbk_site *site) {
  (void)plan;
  return nbk_unpack_cuda_load(site->queue);
}
