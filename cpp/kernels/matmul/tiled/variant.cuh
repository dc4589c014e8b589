// The tiled matmul on mma.sync, for many rows of x on cards without wgmma. See README.md.
#ifndef CPP_KERNELS_MATMUL_TILED_VARIANT_CUH
#define CPP_KERNELS_MATMUL_TILED_VARIANT_CUH

#include "cpp/kernels/common/device/dispatch.cuh"
#include "cpp/kernels/matmul/plan.h"

namespace nbk::matmul::tiled {

extern const Variant<nbk_matmul_plan> kVariant;

}  // namespace nbk::matmul::tiled

#endif  // CPP_KERNELS_MATMUL_TILED_VARIANT_CUH
