// The product's portable variant, and its dispatch.
#include "cpp/kernels/common/device/ptx/mma.cuh"
#include "tests/kernels/common/device/product.cuh"

namespace product {
namespace {

__global__ void multiply(const __grid_constant__ product_plan plan) {
  for (int n = 0; n < PRODUCT_N / 8; ++n) {
    float halves[2][4] = {};
    for (int k = 0; k < PRODUCT_K; k += 16) {
      uint32_t a[4];
      load_a(plan, k, a);
      const int row = n * 8 + nbk::lane_index() / 4;
      const uint2 b = {pair_at(plan.b, row, k + own_column()),
                       pair_at(plan.b, row, k + own_column() + 8)};
      nbk::mma_m16n8k16<NBK_BF16>(halves[k / kHalfK], a, b);
    }
    for (int i = 0; i < 4; ++i) out_of(plan, n * 4 + i) = halves[0][i] + halves[1][i];
  }
  if (threadIdx.x == 0) *plan.architecture = nbk::kPortable;
}

nbk_status run(const product_plan &plan, const nbk_launch_context &context) {
  return nbk::launch(context, multiply, 1, kThreads, plan);
}

nbk_status load(nbk_queue queue) { return nbk::preload(queue, multiply); }

const nbk::Variant<product_plan> kPortableVariant = {nbk::supports_all, run, load};
const nbk::Variant<product_plan> *const kVariants[] = {NBK_IF_SM90A(&sm90a::kVariant, ) &
                                                       kPortableVariant};

}  // namespace
}  // namespace product

nbk_status product_cuda(const product_plan *plan, const nbk_launch_context *context) {
  return nbk::dispatch(product::kVariants, *plan, *context);
}

nbk_status product_cuda_load(nbk_queue queue) {
  return nbk::load_variants(product::kVariants, queue);
}
