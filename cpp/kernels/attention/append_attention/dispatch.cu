// Chooses the kernels of an append with its attention.
#include "cpp/kernels/attention/append_attention/plan.h"

nbk_status nbk_append_attention_cuda(const nbk_append_attention_plan *plan,
                                     const nbk_launch_context *context) {
  NBK_TRY(nbk_append_cuda(&plan->append, context));
  return nbk_attention_cuda(&plan->attention, context);
}

// nbk_warm_up loads the kernels of the two ops for their own sake.
nbk_status nbk_append_attention_cuda_load(nbk_queue) { return NBK_OK; }
