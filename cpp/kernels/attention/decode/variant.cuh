// The mma.sync attention, for any call on any card. It is fastest with few queries. See README.md.
#ifndef CPP_KERNELS_ATTENTION_DECODE_VARIANT_CUH
#define CPP_KERNELS_ATTENTION_DECODE_VARIANT_CUH

#include "cpp/kernels/attention/plan.h"
#include "cpp/kernels/common/device/dispatch.cuh"

namespace nbk::attention::decode {

extern const Variant<nbk_attention_plan> kVariant;

}  // namespace nbk::attention::decode

#endif  // CPP_KERNELS_ATTENTION_DECODE_VARIANT_CUH
