// The attention for few rows, on mma.sync. See README.md.
#ifndef CPP_KERNELS_ATTENTION_DECODE_VARIANT_CUH
#define CPP_KERNELS_ATTENTION_DECODE_VARIANT_CUH

#include "cpp/kernels/attention/params.cuh"
#include "cpp/kernels/common/device/dispatch.cuh"

namespace nbk::attention::decode {

extern const Variant<attention::Params> kVariant;

// That a request should have, for this kernel. It takes any number.
int most_queries(const attention::Params &params);

}  // namespace nbk::attention::decode

#endif  // CPP_KERNELS_ATTENTION_DECODE_VARIANT_CUH
