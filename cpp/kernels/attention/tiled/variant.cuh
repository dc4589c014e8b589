// The attention for many rows, on mma.sync. It takes any call on any card. See README.md.
#ifndef CPP_KERNELS_ATTENTION_TILED_VARIANT_CUH
#define CPP_KERNELS_ATTENTION_TILED_VARIANT_CUH

#include "cpp/kernels/attention/params.cuh"
#include "cpp/kernels/common/device/dispatch.cuh"

namespace nbk::attention::tiled {

extern const Variant<attention::Params> kVariant;

}  // namespace nbk::attention::tiled

#endif  // CPP_KERNELS_ATTENTION_TILED_VARIANT_CUH
