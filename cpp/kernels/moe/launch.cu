// Launches the kernels of one chunk, with either variant's grouped matmul.
#include "cpp/kernels/moe/params.cuh"

namespace nbk::moe {
namespace {

Kind kind_of(const nbk_gpu_stack &stack) {
  const int bits = nbk_codec_bits(stack.layout.codec);
  return bits == 16 ? Kind::kPlain : bits == 8 ? Kind::kBytes : Kind::kNibbles;
}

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

nbk_status multiply(const Kernels &kernels, const nbk_moe_plan &plan, const nbk_moe_config &config,
                    int which, const nbk_launch_context &context) {
  const nbk_grouped_config &own = config.of[which];
  const nbk_gpu_stack &stack = which == NBK_UP ? plan.up : plan.down;
  const Kernel<Params> kernel = kernels.find(plan.x.dtype, kind_of(stack));
  nbk_resources resources;
  NBK_TRY(find_resources(context.queue, kernel, NBK_FAVOUR_SHARED, &resources));
  Params params = {};
  params.work = own.work;
  params.in = own.in;
  params.stack = stack;
  params.is_up = which == NBK_UP;
  params.is_mxfp4 = is_mxfp4(stack.layout);
  params.h = config.h;
  params.y = config.y;
  set_biases(plan, params);
  params.config = own.ring;
  params.layout = stack.layout;
  params.layout.codec = nbk_codec_on(&stack.layout, resources.architecture);
  params.codes = nbk_format_of(stack.layout.codes);
  params.is_signs = stack.is_signs;
  params.activation = plan.activation;
  params.limit = plan.limit;
  if (stack.has_table)
    params.matrix[0].table = {stack.data + stack.header.table, 0, 1, nbk_format_of(NBK_F32)};
  return launch(context, kernel, own.blocks, kernels.threads, params, own.ring.shared_bytes);
}

}  // namespace

nbk_status run(const Kernels &kernels, const nbk_moe_plan &plan,
               const nbk_launch_context &context) {
  const nbk_queue queue = context.queue;
  nbk_resources resources;
  NBK_TRY(find_resources(queue, kernels.find(plan.x.dtype, kind_of(plan.up)), NBK_FAVOUR_SHARED,
                         &resources));
  nbk_moe_config config;
  if (!nbk_choose_moe_config(&plan, &resources, kernels.has_wgmma, context.workspace, &config)) {
    return NBK_FAIL(NBK_UNSUPPORTED, queue.op,
                    "CUDA device %d has too little shared memory, %d bytes for a block",
                    queue.device, resources.shared_bytes);
  }
  if (nbk_pairs_per_token(&plan) == 0) return launch_combine(plan, config, context);
  NBK_TRY(launch_sort(plan, config, context));
  NBK_TRY(multiply(kernels, plan, config, NBK_UP, context));
  if (plan.down.layout.group_slots > 0) NBK_TRY(launch_remap(plan, config, context));
  NBK_TRY(multiply(kernels, plan, config, NBK_DOWN, context));
  return launch_combine(plan, config, context);
}

nbk_status load(const Kernels &kernels, nbk_queue queue) {
  nbk_resources resources;
  for (const Kind kind : {Kind::kPlain, Kind::kNibbles, Kind::kBytes}) {
    for (const nbk_dtype x : {NBK_F16, NBK_BF16})
      NBK_TRY(find_resources(queue, kernels.find(x, kind), NBK_FAVOUR_SHARED, &resources));
  }
  return NBK_OK;
}

}  // namespace nbk::moe
