// Chooses the delta rule's kernels. All give a token the same bits.
#include "cpp/kernels/recurrent/delta/params.cuh"

namespace nbk::delta {
namespace {

const Variant<nbk_delta_plan> *const kVariants[] = {&kOneToken, &kBands};

}  // namespace
}  // namespace nbk::delta

nbk_status nbk_delta_cuda(const nbk_delta_plan *plan, const nbk_launch_context *context) {
  return nbk::dispatch(nbk::delta::kVariants, *plan, *context);
}

nbk_status nbk_delta_cuda_load(nbk_queue queue) {
  return nbk::load_variants(nbk::delta::kVariants, queue);
}
