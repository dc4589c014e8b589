// Each op's CUDA entry point in a build without CUDA, whose stand-in runtime refuses every kernel.
#include "cpp/kernels/common/host/context.h"

#define NBK_ENTRY_POINT(op) \
  nbk_status nbk_##op##_cuda(const struct nbk_##op##_plan *plan, const nbk_launch_context *context)

#define NBK_OP(op)                                 \
  struct nbk_##op##_plan;                          \
  NBK_ENTRY_POINT(op);                             \
  NBK_ENTRY_POINT(op) {                            \
    (void)plan;                                    \
    return nbk_runtime_load(context->queue, NULL); \
  }
#include "cpp/kernels/op_list.inc"
