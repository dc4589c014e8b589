// The product on wgmma. Each block of a cluster of two takes half of K, which is the outer axis of
// b's tensor map, and the first adds the second's sums from its shared memory.
#include "tests/kernels/common/device/product.cuh"

#include "cpp/kernels/common/device/ptx/cluster.cuh"
#include "cpp/kernels/common/device/ptx/tma.cuh"
#include "cpp/kernels/common/device/ptx/wgmma.cuh"

namespace product::sm90a {
namespace {

using namespace nbk;

constexpr int kArchitecture = 90;
constexpr int kSums = PRODUCT_N / 2;

struct Params {
  product_plan plan;
  nbk_tensor_map b;
};

struct SharedStorage {
  uint16_t b[PRODUCT_N][kHalfK];
  float sums[kThreads][kSums];
  uint64_t barrier;
};

__global__ void __launch_bounds__(kWarpgroup) multiply(const __grid_constant__ Params params) {
  SharedStorage &own = shared<SharedStorage>(shared_memory());
  const Mbarrier full = {shared_memory() + uint32_t{offsetof(SharedStorage, barrier)}};
  const int half = cluster_rank();
  if (threadIdx.x == 0) full.init(1);
  __syncthreads();
  if (warp_index() == 0) {
    if (is_elected()) {
      expect_bytes(full, sizeof own.b);
      tma_load(shared_memory(), &params.b, 0, 0, half, full);
    }
    __syncwarp();
    full.arrive();
  }
  uint32_t a[kHalfK / 16][4];
#pragma unroll
  for (int i = 0; i < kHalfK / 16; ++i) load_a(params.plan, half * kHalfK + i * 16, a[i]);
  full.wait(0);

  float acc[kSums] = {};
  wgmma_fence();
#pragma unroll
  for (int i = 0; i < kHalfK / 16; ++i)
    wgmma<NBK_BF16>(acc, a[i], wgmma_descriptor(shared_memory() + i * 32), i > 0);
  wgmma_commit();
  wgmma_wait_for(acc);

  for (int i = 0; i < kSums; ++i) own.sums[threadIdx.x][i] = acc[i];
  cluster_sync();
  for (int i = 0; half == 0 && i < kSums; ++i)
    out_of(params.plan, i) = acc[i] + in_block(1, own).sums[threadIdx.x][i];
  if (half == 0 && threadIdx.x == 0) *params.plan.architecture = kArchitecture;
  cluster_sync();
}

bool supports(const product_plan &plan, const nbk_gpu &) { return plan.allows_wgmma; }

nbk_status run(const product_plan &plan, const nbk_launch_context &context) {
  Params params = {plan, {}};
  const nbk_boxed_tensor b = {plan.b,
                              2,
                              3,
                              {kHalfK, PRODUCT_N, 2},
                              {uint64_t{PRODUCT_K} * 2, uint64_t{kHalfK} * 2},
                              {kHalfK, PRODUCT_N, 1},
                              128};
  NBK_TRY(nbk_runtime_tensor_map(context.queue, &b, &params.b));
  return launch(context, multiply, 2, kWarpgroup, params, sizeof(SharedStorage), 2);
}

nbk_status load(nbk_queue queue) { return preload(queue, multiply); }

const void *any_kernel() { return reinterpret_cast<const void *>(multiply); }

}  // namespace

const Variant<product_plan> kVariant = {supports, run, load, kArchitecture, any_kernel};

}  // namespace product::sm90a
