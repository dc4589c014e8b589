// Chooses the experts' kernel. All give a token the same bits.
#include "cpp/kernels/moe/params.cuh"

namespace nbk::moe {
namespace {

// clang-format off
const Variant<nbk_moe_plan> *const kVariants[] = {
    &direct::kVariant,                // A few tokens.
    NBK_IF_SM90A(&sm90a::kVariant, )  // Many tokens for each expert, on Hopper.
    &decode::kVariant,
};
// clang-format on

nbk_moe_plan chunk_of(nbk_moe_plan plan, int64_t first) {
  plan.tokens = nbk_min(plan.tokens - first, nbk_chunk_tokens(&plan));
  for (nbk_rows *rows : {&plan.out, &plan.x, &plan.ids, &plan.weights, &plan.residual}) {
    if (rows->data) rows->data = nbk_address_in(rows, first, 0);
  }
  if (plan.shared_gate.data) plan.shared_gate.data = nbk_address_in(&plan.shared_gate, 0, first);
  return plan;
}

}  // namespace
}  // namespace nbk::moe

nbk_status nbk_moe_cuda(const nbk_moe_plan *plan, const nbk_launch_context *context) {
  using namespace nbk::moe;
  for (int64_t first = 0; first < plan->tokens; first += nbk_chunk_tokens(plan))
    NBK_TRY(nbk::dispatch(kVariants, chunk_of(*plan, first), *context));
  return NBK_OK;
}

nbk_status nbk_moe_cuda_load(nbk_queue queue) {
  using namespace nbk::moe;
  NBK_TRY(nbk::load_variants(kVariants, queue));
  NBK_TRY(load_sort(queue));
  NBK_TRY(load_remap(queue));
  return load_combine(queue);
}
