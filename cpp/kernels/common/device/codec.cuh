// The device codec for a narrow format that is known only at run time. The format is the same for
// a whole kernel, so the branch on it costs little once it is taken for several elements.
#ifndef CPP_KERNELS_COMMON_DEVICE_CODEC_CUH
#define CPP_KERNELS_COMMON_DEVICE_CODEC_CUH

#include <nibkern/types/words.h>

#include "cpp/kernels/common/device/packet.cuh"

namespace nbk {

template <int kValue>
using Constant = std::integral_constant<int, kValue>;

// Calls `action` with the element size of a narrow format as a constant.
template <class Action>
__device__ __forceinline__ void with_constant_bits(int bits, Action action) {
  switch (bits) {
    case 1: action(Constant<1>{}); break;
    case 2: action(Constant<2>{}); break;
    case 4: action(Constant<4>{}); break;
    case 6: action(Constant<6>{}); break;
    case 8: action(Constant<8>{}); break;
    case 16: action(Constant<16>{}); break;
    default: action(Constant<32>{}); break;
  }
}

// Calls `action` with a narrow format of that size as a constant, which folds the codec down to it.
template <int kBits, class Action>
__device__ __forceinline__ void with_constant_format(nbk_dtype dtype, Action action) {
#define NBK_CASE(ID, id, ...)                                                      \
  if constexpr (nbk_dtype_bits(id) == kBits && nbk_is_narrow(nbk_format_of(id))) { \
    if (dtype == (id)) return action(Constant<id>{});                              \
  }
  NBK_FORMATS(NBK_CASE)
#undef NBK_CASE
}

template <int kBits, int kCount>
__device__ __forceinline__ void decode(nbk_dtype dtype, const Packet<kBits, kCount> &packet,
                                       float (&values)[kCount]) {
  with_constant_format<kBits>(dtype, [&](auto id) {
    if constexpr (32 % kBits == 0) {
      nbk_unpack(decltype(id)::value, values, packet.words, kCount);
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        values[i] = nbk_decode(nbk_format_of(decltype(id)::value), packet.get(i));
    }
  });
}

template <int kBits, int kCount>
__device__ __forceinline__ Packet<kBits, kCount> encode(nbk_dtype dtype, float (&values)[kCount],
                                                        nbk_overflow overflow,
                                                        nbk_rounding rounding) {
  if (rounding == NBK_ROUND_TOWARD_ZERO) {
#pragma unroll
    for (float &value : values) value = truncf(value);
  }
  Packet<kBits, kCount> packet;
  with_constant_format<kBits>(dtype, [&](auto id) {
    if constexpr (32 % kBits == 0) {
      nbk_pack(decltype(id)::value, packet.words, values, kCount, overflow);
    } else {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        packet.set(i, nbk_encode(nbk_format_of(decltype(id)::value), values[i], overflow,
                                 NBK_ROUND_NEAREST_EVEN));
      }
    }
  });
  return packet;
}

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_DEVICE_CODEC_CUH
