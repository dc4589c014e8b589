// The matmul for f32 weights.
#ifndef CPP_KERNELS_MATMUL_F32_WEIGHTS_CUH
#define CPP_KERNELS_MATMUL_F32_WEIGHTS_CUH

#include "cpp/kernels/common/device/dispatch.cuh"
#include "cpp/kernels/matmul/plan.h"

namespace nbk::matmul::f32_weights {

extern const Variant<nbk_matmul_plan> kVariant;

}  // namespace nbk::matmul::f32_weights

#endif  // CPP_KERNELS_MATMUL_F32_WEIGHTS_CUH
