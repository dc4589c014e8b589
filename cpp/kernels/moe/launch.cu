// Launches the kernels of one chunk, with either variant's grouped matmul.
#include "cpp/kernels/moe/params.cuh"

namespace nbk::moe {
namespace {

nbk_status multiply(const Kernels &kernels, const nbk_moe_plan &plan, const nbk_moe_config &config,
                    int which, const nbk_launch_context &context) {
  const nbk_grouped_config &own = config.of[which];
  const nbk_gpu_stack &stack = which == NBK_UP ? plan.up : plan.down;
  const Kernel<Params> kernel = kernels.find(plan.x.dtype, kind_of(stack));
  nbk_resources resources;
  NBK_TRY(find_resources(context.queue, kernel, NBK_FAVOUR_SHARED, &resources));
  Params params = params_of(plan, which, resources.architecture);
  params.work = own.work;
  params.in = own.in;
  params.h = config.h;
  params.y = config.y;
  params.config = own.ring;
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
