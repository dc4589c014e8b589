#include "cpp/kernels/moe/stack/desc.h"

#include "cpp/kernels/common/weight/seal.h"
#include "cpp/kernels/matmul/pack/plan.h"

_Static_assert(NBK_FITS_HANDLE(nbk_stack, nbk_stack_desc), "the desc must fit");

void nbk_seal_stack(nbk_stack *stack, const nbk_stack_desc *desc) {
  *stack = (nbk_stack){desc->experts, nbk_stack_rows(desc), nbk_stack_columns(desc), {0}};
  nbk_seal(stack, offsetof(nbk_stack, opaque), desc, sizeof *desc);
}

nbk_status nbk_open_stack(const char *op, const char *name, const nbk_stack *stack,
                          nbk_stack_desc *desc) {
  if (!stack) return NBK_FAIL(NBK_INVALID, op, "%s is NULL", name);
  if (nbk_unseal(stack, offsetof(nbk_stack, opaque), desc, sizeof *desc)) return NBK_OK;
  return NBK_FAIL(NBK_INVALID, op, "%s was changed, or not made by nbk_stack_init in this process",
                  name);
}

nbk_status nbk_check_stack_home(const nbk_launch_context *context, const char *name,
                                const nbk_stack_desc *desc) {
  // Only a pinned buffer can get this far.
  if (context->on_gpu == nbk_is_for_gpu(desc)) return NBK_OK;
  return NBK_FAIL(NBK_INVALID, context->queue.op,
                  "%s is in pinned memory, and so for a GPU, but no view of this call is on one",
                  name);
}

nbk_gpu_stack nbk_gpu_stack_of(const nbk_stack_desc *desc) {
  nbk_gpu_stack stack = nbk_lay_out_stack(&desc->like, nbk_stack_rows(desc), desc->matrices == 2);
  stack.data = desc->like.buffer.data;
  return stack;
}

nbk_weight_desc nbk_cpu_matrix_of(const nbk_stack_desc *desc, int32_t expert, int32_t matrix) {
  nbk_weight_desc own = desc->like;
  const int64_t bytes = own.buffer.shape[0] / desc->experts / desc->matrices;
  own.buffer.data = (uint8_t *)own.buffer.data + (expert * desc->matrices + matrix) * bytes;
  own.buffer.shape[0] = bytes;
  nbk_cpu_place_views(&own);
  return own;
}
