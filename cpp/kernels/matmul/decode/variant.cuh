// The mma.sync matmul, for any 16-bit x on any card. It is fastest with few rows of x. See
// README.md.
#ifndef CPP_KERNELS_MATMUL_DECODE_VARIANT_CUH
#define CPP_KERNELS_MATMUL_DECODE_VARIANT_CUH

#include "cpp/kernels/common/device/dispatch.cuh"
#include "cpp/kernels/matmul/plan.h"

namespace nbk::matmul::decode {

extern const Variant<nbk_matmul_plan> kVariant;
extern const Variant<nbk_matmul_plan> kSlimVariant;  // On Hopper.

}  // namespace nbk::matmul::decode

#endif  // CPP_KERNELS_MATMUL_DECODE_VARIANT_CUH
