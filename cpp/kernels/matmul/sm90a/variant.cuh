// The tiled matmul on wgmma, for many rows of x on Hopper. See ../tiled/README.md.
#ifndef CPP_KERNELS_MATMUL_SM90A_VARIANT_CUH
#define CPP_KERNELS_MATMUL_SM90A_VARIANT_CUH

#include "cpp/kernels/common/device/dispatch.cuh"
#include "cpp/kernels/matmul/plan.h"

namespace nbk::matmul::sm90a {

extern const Variant<nbk_matmul_plan> kVariant;

}  // namespace nbk::matmul::sm90a

#endif  // CPP_KERNELS_MATMUL_SM90A_VARIANT_CUH
