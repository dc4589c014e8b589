// Turns a plan into the arguments that all kernels with a mainloop share.
#include "cpp/kernels/moe/params.cuh"

namespace nbk::moe {
namespace {

bool is_mxfp4(const nbk_weight_layout &layout) {
  return layout.codes == NBK_F4_E2M1 && layout.scales.dtype == NBK_F8_E8M0 && layout.span == 32 &&
         !nbk_needs_offset_correction(&layout);
}

// The odd columns of an ungated stack's bias are the second half's.
void set_biases(const nbk_moe_plan &plan, Params &params) {
  const nbk_rows &last = params.is_up ? plan.up_bias : plan.down_bias;
  params.bias[0] = params.stack.is_gated ? plan.gate_bias : last;
  params.bias[1] = last;
  if (params.stack.is_gated || !last.data) return;
  params.bias[1].data += last.column_bytes;
  for (nbk_rows &bias : params.bias) bias.column_bytes *= 2;
}

}  // namespace

Kind kind_of(const nbk_gpu_stack &stack) {
  const int bits = nbk_codec_bits(stack.layout.codec);
  return bits == 16 ? Kind::kPlain : bits == 8 ? Kind::kBytes : Kind::kNibbles;
}

Params params_of(const nbk_moe_plan &plan, int which, int32_t architecture) {
  const nbk_gpu_stack &stack = which == NBK_UP ? plan.up : plan.down;
  Params params = {};
  params.stack = stack;
  params.is_up = which == NBK_UP;
  params.is_mxfp4 = is_mxfp4(stack.layout);
  set_biases(plan, params);
  params.layout = stack.layout;
  params.layout.codec = nbk_codec_on(&stack.layout, architecture);
  params.codes = nbk_format_of(stack.layout.codes);
  params.is_signs = stack.is_signs;
  params.activation = plan.activation;
  params.limit = plan.limit;
  if (stack.has_table)
    params.matrix[0].table = {stack.data + stack.header.table, 0, 1, nbk_format_of(NBK_F32)};
  return params;
}

}  // namespace nbk::moe
