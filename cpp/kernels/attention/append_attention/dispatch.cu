// Chooses the kernels of an append with its attention.
#include "cpp/kernels/attention/append_attention/params.cuh"

namespace nbk::attention {
namespace {

using Plan = nbk_append_attention_plan;

// nbk_warm_up loads the kernels of the two ops for their own sake.
const Variant<Plan> kInTurn = {supports_all<Plan>, fused::launch_in_turn,
                               [](nbk_queue) -> nbk_status { return NBK_OK; }};

const Variant<Plan> *const kVariants[] = {NBK_IF_SM90A(&fused::kVariant, ) & kInTurn};

}  // namespace

nbk_status fused::launch_in_turn(const Plan &plan, const nbk_launch_context &context) {
  NBK_TRY(nbk_append_cuda(&plan.append, &context));
  return nbk_attention_cuda(&plan.attention, &context);
}

}  // namespace nbk::attention

nbk_status nbk_append_attention_cuda(const nbk_append_attention_plan *plan,
                                     const nbk_launch_context *context) {
  return nbk::dispatch(nbk::attention::kVariants, *plan, *context);
}

nbk_status nbk_append_attention_cuda_load(nbk_queue queue) {
  return nbk::load_variants(nbk::attention::kVariants, queue);
}
