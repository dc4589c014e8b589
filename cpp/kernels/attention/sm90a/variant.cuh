// The tiled attention on Hopper. See ../tiled/README.md.
#ifndef CPP_KERNELS_ATTENTION_SM90A_VARIANT_CUH
#define CPP_KERNELS_ATTENTION_SM90A_VARIANT_CUH

#include "cpp/kernels/attention/params.cuh"
#include "cpp/kernels/common/device/dispatch.cuh"

namespace nbk::attention::sm90a {

extern const Variant<attention::Params> kVariant;
extern const Variant<attention::Params> kNarrowVariant;

}  // namespace nbk::attention::sm90a

#endif  // CPP_KERNELS_ATTENTION_SM90A_VARIANT_CUH
