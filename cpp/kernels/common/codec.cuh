// The device codec for a narrow format that is known only at run time. The format is the same for
// a whole kernel, so the branch on it costs little once it is taken for several elements.
#ifndef CPP_KERNELS_COMMON_CODEC_CUH
#define CPP_KERNELS_COMMON_CODEC_CUH

#include <nibkern/types/words.h>

#include "cpp/kernels/common/packet.cuh"

namespace nbk {

// Calls `action` with a narrow format as a constant, which folds the codec down to it.
template <class Action>
__device__ __forceinline__ void with_constant_format(nbk_dtype dtype, Action action) {
#define NBK_CASE(ID, id, ...)                                                                  \
  case id:                                                                                     \
    if constexpr (nbk_is_narrow(nbk_format_of(id))) action(std::integral_constant<int, id>{}); \
    break;
  switch (dtype) {
    NBK_FORMATS(NBK_CASE)
    default: break;
  }
#undef NBK_CASE
}

// `address` is aligned as Packet<bits, kCount> asks.
template <int kCount>
__device__ __forceinline__ void load_floats(nbk_dtype dtype, const void *address,
                                            float (&values)[kCount]) {
  with_constant_format(dtype, [&](auto id) {
    constexpr nbk_format format = nbk_format_of(decltype(id)::value);
    Packet<format.bits, kCount> packet;
    packet.load(address);
    if constexpr (32 % format.bits == 0) {
      nbk_unpack(format.dtype, values, packet.words, kCount);
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] = nbk_decode(format, packet.get(i));
    }
  });
}

// Rounds to nearest even.
template <int kCount>
__device__ __forceinline__ void store_floats(nbk_dtype dtype, void *address,
                                             const float (&values)[kCount], nbk_overflow overflow) {
  with_constant_format(dtype, [&](auto id) {
    constexpr nbk_format format = nbk_format_of(decltype(id)::value);
    Packet<format.bits, kCount> packet;
    if constexpr (32 % format.bits == 0) {
      nbk_pack(format.dtype, packet.words, values, kCount, overflow);
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        packet.set(i, nbk_encode(format, values[i], overflow, NBK_ROUND_NEAREST_EVEN));
      }
    }
    packet.store(address);
  });
}

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_CODEC_CUH
