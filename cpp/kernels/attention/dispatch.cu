// Chooses attention's kernel.
#include "cpp/kernels/attention/decode/variant.cuh"
#include "cpp/kernels/attention/params.cuh"

namespace nbk::attention {
namespace {

const Variant<nbk_attention_plan> *const kVariants[] = {&decode::kVariant};

}  // namespace
}  // namespace nbk::attention

nbk_status nbk_attention_cuda(const nbk_attention_plan *plan, const nbk_launch_context *context) {
  return nbk::dispatch(nbk::attention::kVariants, *plan, *context);
}

nbk_status nbk_attention_cuda_load(nbk_queue queue) {
  NBK_TRY(nbk::load_variants(nbk::attention::kVariants, queue));
  return nbk::attention::load_merge_splits(queue);
}
