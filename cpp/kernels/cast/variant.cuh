// A pair of formats that is known at compile time, and the launchers of the three kernel families.
#ifndef CPP_KERNELS_CAST_VARIANT_CUH
#define CPP_KERNELS_CAST_VARIANT_CUH

#include <nibkern/types/arithmetic.h>
#include <nibkern/types/words.h>

#include "cpp/kernels/cast/plan.h"
#include "cpp/kernels/common/index.cuh"
#include "cpp/kernels/common/launch.cuh"
#include "cpp/kernels/common/packet.cuh"

namespace nbk::cast {

template <nbk_dtype kFrom, nbk_dtype kTo>
struct Pair {
  static constexpr int kInBits = nbk_dtype_bits(kFrom);
  static constexpr int kOutBits = nbk_dtype_bits(kTo);
  // The wider side takes one widest access, so a warp's accesses on both sides have no gaps.
  static constexpr int kPacket = kWidestAccess * 8 / nbk_max(kInBits, kOutBits);
  using In = Access<kInBits / 8>;
  using Out = Access<kOutBits / 8>;

  template <int kCount>
  __device__ __forceinline__ static Packet<kOutBits, kCount> convert(Packet<kInBits, kCount> in,
                                                                     bool saturate) {
    if constexpr (kFrom == kTo) {
      return in;
    } else {
      Packet<kOutBits, kCount> out;
      float values[kCount];
      nbk_unpack(kFrom, values, in.words, kCount);
      if (saturate) {
        nbk_pack(kTo, out.words, values, kCount, NBK_OVERFLOW_SATURATE);
      } else {
        nbk_pack(kTo, out.words, values, kCount, NBK_OVERFLOW_NONFINITE);
      }
      return out;
    }
  }
};

// An index into NBK_CAST_VARIANTS.
using Variant = int;

// Both need elements at their natural alignment, and an output that is contiguous along axis 0.
nbk_status launch_rows(const nbk_cast_plan &plan, Variant variant, const nbk_site &site);
nbk_status launch_tiles(const nbk_cast_plan &plan, Variant variant, const nbk_site &site);
nbk_status launch_general(const nbk_cast_plan &plan, const nbk_site &site);

nbk_status preload_rows(nbk_queue queue);
nbk_status preload_tiles(nbk_queue queue);
nbk_status preload_general(nbk_queue queue);

}  // namespace nbk::cast

#endif  // CPP_KERNELS_CAST_VARIANT_CUH
