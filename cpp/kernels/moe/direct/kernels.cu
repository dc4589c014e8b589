// The direct variant: its kernels, and their launch.
#include "cpp/kernels/moe/direct/kernel.cuh"

namespace nbk::moe::direct {
namespace {

Kernel<Params> kernel_of(nbk_dtype x, bool is_narrow) {
  if (x == NBK_F16)
    return is_narrow ? multiply_directly<NBK_F16, true> : multiply_directly<NBK_F16, false>;
  return is_narrow ? multiply_directly<NBK_BF16, true> : multiply_directly<NBK_BF16, false>;
}

Kernel<Params> kernel_of(const nbk_moe_plan &plan, int which) {
  return kernel_of(plan.x.dtype, kind_of(which == NBK_UP ? plan.up : plan.down) == Kind::kNibbles);
}

bool supports(const nbk_moe_plan &plan, const nbk_gpu &gpu) {
  nbk_direct_config configs[2];
  const nbk_resources resources = {gpu.multiprocessors, gpu.shared_bytes, gpu.architecture};
  return nbk_choose_direct_configs(&plan, &resources, configs);
}

nbk_status run(const nbk_moe_plan &plan, const nbk_launch_context &context) {
  bool is_taken;
  NBK_TRY(try_launch(plan, {}, context, &is_taken));
  // The kernels may have been compiled for an older card, whose codecs need more room.
  return is_taken ? NBK_OK : decode::kVariant.launch(plan, context);
}

nbk_status load(nbk_queue queue) {
  nbk_resources resources;
  for (const bool is_narrow : {false, true}) {
    for (const nbk_dtype x : {NBK_F16, NBK_BF16})
      NBK_TRY(find_resources(queue, kernel_of(x, is_narrow), NBK_FAVOUR_SHARED, &resources));
  }
  return NBK_OK;
}

}  // namespace

nbk_status try_launch(const nbk_moe_plan &plan, const nbk_route_plan &route,
                      const nbk_launch_context &context, bool *is_taken) {
  nbk_resources resources;
  NBK_TRY(find_resources(context.queue, kernel_of(plan, NBK_UP), NBK_FAVOUR_SHARED, &resources));
  NBK_TRY(find_resources(context.queue, kernel_of(plan, NBK_DOWN), NBK_FAVOUR_SHARED, &resources));
  nbk_direct_config configs[2];
  *is_taken = nbk_choose_direct_configs(&plan, &resources, configs);
  if (!*is_taken) return NBK_OK;
  // The sort's layout of the workspace has more than this for h.
  auto *h = static_cast<uint8_t *>(context.workspace);
  h += -reinterpret_cast<uintptr_t>(h) % 128;
  for (const int which : {NBK_UP, NBK_DOWN}) {
    const nbk_direct_config &own = configs[which];
    Params params = {params_of(plan, which, resources.architecture),
                     own,
                     {h, configs[NBK_DOWN].x_pitch, 2, plan.x.dtype, true},
                     plan,
                     route};
    params.config = own.ring;
    if (which == NBK_UP)
      params.input = RmsInput::of(plan.x, plan.norm, plan.up.columns, plan.epsilon);
    NBK_TRY(launch(context, kernel_of(plan, which), plan.tokens * own.token_blocks,
                   (own.warps + 1) * kWarp, params, own.ring.shared_bytes));
  }
  return NBK_OK;
}

constexpr Variant<nbk_moe_plan> kVariant = {supports, run, load};

}  // namespace nbk::moe::direct
