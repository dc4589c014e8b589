#include <nibkern/kernels/recurrent/conv/conv.h>

#include "cpp/kernels/recurrent/conv/plan.h"

nbk_status nbk_causal_conv(const nbk_exec *exec, const nbk_view *out, const nbk_view *x,
                           const nbk_conv *conv, const nbk_state_batch *batch) {
  nbk_operands operands = {.op = __func__};
  NBK_TRY(
      nbk_add_operand(&operands, x, (nbk_role){NULL, "x", NBK_HOLDS_FLOATS, 2, {-1, -1}, false}));
  const int64_t tokens = x->shape[0];
  const int64_t channels = x->shape[1];
  NBK_TRY(nbk_add_operand(&operands, out,
                          (nbk_role){NULL, "out", NBK_HOLDS_FLOATS, 2, {tokens, channels}, true}));
  nbk_conv_plan plan = {.out = nbk_rows_of(out), .x = nbk_rows_of(x), .channels = channels};
  NBK_TRY(nbk_read_conv(&operands, "conv", conv, channels, x->dtype, &plan.filter));
  NBK_TRY(nbk_read_state_batch(&operands, batch, tokens, plan.filter.slots, &plan.batch));
  nbk_launch_context context;
  NBK_TRY(nbk_validate_operands(&operands, exec, &context));
  if (nbk_view_count(out) == 0) return NBK_OK;

  NBK_TRY(nbk_watch_batch(&context, &plan.batch));
  if (context.on_gpu) return nbk_conv_cuda(&plan, &context);
  nbk_conv_cpu(&plan);
  return NBK_OK;
}
