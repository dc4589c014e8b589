// For builds without CUDA, whose stand-in runtime refuses every kernel.
#include "cpp/kernels/gate/plan.h"

nbk_status nbk_gate_cuda_load(nbk_queue queue) { return nbk_runtime_load(queue, NULL); }

nbk_status nbk_gate_cuda(const nbk_gate_plan *plan, const nbk_site *site) {
  (void)plan;
  return nbk_gate_cuda_load(site->queue);
}
