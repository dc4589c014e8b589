// What the product's variants share.
#ifndef TESTS_KERNELS_COMMON_DEVICE_PRODUCT_CUH
#define TESTS_KERNELS_COMMON_DEVICE_PRODUCT_CUH

#include "cpp/kernels/common/device/dispatch.cuh"
#include "cpp/kernels/common/device/shared.cuh"
#include "tests/kernels/common/device/product.h"

namespace product {

namespace sm90a {
extern const nbk::Variant<product_plan> kVariant;
}

constexpr int kThreads = PRODUCT_M / 16 * nbk::kWarp;
constexpr int kHalfK = PRODUCT_K / 2;

// Of a lane's first fragments. A warp has 16 rows.
__device__ inline int own_row() { return nbk::warp_index() * 16 + nbk::lane_index() / 4; }
__device__ inline int own_column() { return nbk::lane_index() % 4 * 2; }

__device__ inline uint32_t pair_at(const uint16_t *matrix, int row, int column) {
  return *reinterpret_cast<const uint32_t *>(&matrix[row * PRODUCT_K + column]);
}

__device__ inline void load_a(const product_plan &plan, int k, uint32_t (&a)[4]) {
  for (int i = 0; i < 4; ++i)
    a[i] = pair_at(plan.a, own_row() + i % 2 * 8, k + own_column() + i / 2 * 8);
}

// Element `i` of a lane's accumulators.
__device__ inline float &out_of(const product_plan &plan, int i) {
  return plan.out[(own_row() + i / 2 % 2 * 8) * PRODUCT_N + i / 4 * 8 + own_column() + i % 2];
}

}  // namespace product

#endif  // TESTS_KERNELS_COMMON_DEVICE_PRODUCT_CUH
