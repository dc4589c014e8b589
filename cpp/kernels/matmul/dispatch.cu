// Chooses the matmul's kernel. All that take a pair of formats give a row the same bits, except
// with fp8 x, where a card always takes the same one.
#include "cpp/kernels/matmul/decode/variant.cuh"
#include "cpp/kernels/matmul/f32_weights.cuh"
#include "cpp/kernels/matmul/params.cuh"
#include "cpp/kernels/matmul/sm90a/variant.cuh"
#include "cpp/kernels/matmul/tiled/variant.cuh"

namespace nbk::matmul {
namespace {

// For a batch that no kernel takes whole.
constexpr Variant<nbk_matmul_plan> kEachEntry = {
    [](const nbk_matmul_plan &plan, const nbk_gpu &) { return plan.batch > 1; },
    [](const nbk_matmul_plan &plan, const nbk_launch_context &context) {
      for (int32_t index = 0; index < plan.batch; ++index) {
        const nbk_matmul_plan entry = nbk_batch_entry(&plan, index);
        NBK_TRY(nbk_matmul_cuda(&entry, &context));
      }
      return nbk_status{NBK_OK};
    },
    [](nbk_queue) { return nbk_status{NBK_OK}; }};

// clang-format off
const Variant<nbk_matmul_plan> *const kVariants[] = {
    NBK_IF_SM90A(&sm90a::kVariant, )  // Many rows, batches and fp8 x, on Hopper.
    &tiled::kVariant,                 // The same on any card.
    &kEachEntry,
    &f32_weights::kVariant,
    NBK_IF_SM90A(&decode::kSlimVariant, )  // Few rows, the usual formats and one wave, on Hopper.
    &decode::kVariant,  // Few rows, and whatever is left of 16-bit x.
};
// clang-format on

}  // namespace
}  // namespace nbk::matmul

nbk_status nbk_matmul_cuda(const nbk_matmul_plan *plan, const nbk_launch_context *context) {
  return nbk::dispatch(nbk::matmul::kVariants, *plan, *context);
}

nbk_status nbk_matmul_cuda_load(nbk_queue queue) {
  NBK_TRY(nbk::load_variants(nbk::matmul::kVariants, queue));
  return nbk::matmul::load_prepare_x(queue);
}
