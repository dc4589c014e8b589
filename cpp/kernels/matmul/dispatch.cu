// Chooses the matmul's kernel. All variants give a row the same bits.
#include "cpp/kernels/matmul/decode/variant.cuh"
#include "cpp/kernels/matmul/params.cuh"

namespace nbk::matmul {
namespace {

const Variant<nbk_matmul_plan> *const kVariants[] = {&decode::kVariant};

}  // namespace
}  // namespace nbk::matmul

nbk_status nbk_matmul_cuda(const nbk_matmul_plan *plan, const nbk_launch_context *context) {
  return nbk::dispatch(nbk::matmul::kVariants, *plan, *context);
}

nbk_status nbk_matmul_cuda_load(nbk_queue queue) {
  NBK_TRY(nbk::load_variants(nbk::matmul::kVariants, queue));
  return nbk::matmul::load_prepare_x(queue);
}
