// Widens the cache's codes to pairs of f16 or bf16 for the tensor cores.
#ifndef CPP_KERNELS_ATTENTION_CODECS_CUH
#define CPP_KERNELS_ATTENTION_CODECS_CUH

#include <type_traits>

#include "cpp/kernels/attention/params.cuh"
#include "cpp/kernels/common/device/pairs.cuh"

namespace nbk::attention {

// The format that a codec is multiplied in, and what a code of 1 becomes there.
__host__ __device__ constexpr nbk_dtype half_of(Codec codec) {
  return codec == Codec::kBf16 ? NBK_BF16 : NBK_F16;
}

__host__ __device__ constexpr float unit_of(Codec codec) {
  return is_integer(codec) ? SmallIntegers<NBK_F16>::kUnit : 1.0F;
}

template <Codec kCodec>
__device__ __forceinline__ Codec codec_of(const KvOperand &operand) {
  return kCodec == Codec::kAny ? operand.codec : kCodec;
}

// Calls `use` with the operand's codec as a constant.
template <Codec kCodec, class Use>
__device__ __forceinline__ void with_codec(const KvOperand &operand, Use use) {
  if constexpr (kCodec != Codec::kAny) {
    use(std::integral_constant<Codec, kCodec>());
  } else {
    switch (operand.codec) {
      case Codec::kBf16: with_codec<Codec::kBf16>(operand, use); break;
      case Codec::kF16: with_codec<Codec::kF16>(operand, use); break;
      case Codec::kE4m3: with_codec<Codec::kE4m3>(operand, use); break;
      case Codec::kE5m2: with_codec<Codec::kE5m2>(operand, use); break;
      case Codec::kInt8: with_codec<Codec::kInt8>(operand, use); break;
      default: with_codec<Codec::kInt4>(operand, use);
    }
  }
}

// The zeros and the relative scales of the two halves of a pair.
struct QuantParams {
  uint32_t zeros;
  uint32_t scales;
};

// Eight codes to four pairs: of neighbours, or for nibbles of those four apart.
template <Codec kCodec, bool kIsGrouped>
__device__ __forceinline__ void widen(const uint32_t *words, uint32_t flip,
                                      QuantParams quant_params, uint32_t *pairs) {
  using Integers = SmallIntegers<NBK_F16>;
  if constexpr (kCodec == Codec::kInt4) {
    pairs[0] = Integers::nibbles<0>(words[0], flip, quant_params.zeros);
    pairs[1] = Integers::nibbles<1>(words[0], flip, quant_params.zeros);
    pairs[2] = Integers::nibbles<2>(words[0], flip, quant_params.zeros);
    pairs[3] = Integers::nibbles<3>(words[0], flip, quant_params.zeros);
  } else {
#pragma unroll
    for (size_t i = 0; i < 2; ++i) {
      if constexpr (kCodec == Codec::kInt8) {
        pairs[2 * i] = Integers::bytes<0>(words[i] ^ flip, quant_params.zeros);
        pairs[2 * i + 1] = Integers::bytes<1>(words[i] ^ flip, quant_params.zeros);
      } else if constexpr (kCodec == Codec::kE4m3) {
        pairs[2 * i] = widen_e4m3<NBK_F16>(words[i]);
        pairs[2 * i + 1] = widen_e4m3<NBK_F16>(words[i] >> 16);
      } else if constexpr (kCodec == Codec::kE5m2) {
        pairs[2 * i] = __byte_perm(words[i], 0, 0x1404);
        pairs[2 * i + 1] = __byte_perm(words[i], 0, 0x3424);
      } else {
        pairs[2 * i] = words[2 * i];
        pairs[2 * i + 1] = words[2 * i + 1];
      }
    }
  }
  if constexpr (kIsGrouped && bits_of(kCodec) < 16) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      pairs[i] = multiply_add_pairs<NBK_F16>(pairs[i], quant_params.scales, 0x80008000U);
  }
}

// An octet of each of two tokens, to eight pairs of one element of both.
template <Codec kCodec, bool kIsGrouped>
__device__ __forceinline__ void widen_across(const uint32_t *first, const uint32_t *second,
                                             uint32_t flip, QuantParams quant_params,
                                             uint32_t (&pairs)[kOctet]) {
  constexpr int kWords = bits_of(kCodec) / 4;
  constexpr bool kHasBytes = bits_of(kCodec) == 8;
  uint32_t mixed[2 * kWords];
#pragma unroll
  for (size_t i = 0; i < kWords; ++i) {
    mixed[2 * i] = __byte_perm(first[i], second[i], kHasBytes ? 0x5140 : 0x5410);
    mixed[2 * i + 1] = __byte_perm(first[i], second[i], kHasBytes ? 0x7362 : 0x7632);
  }
  widen<kCodec, kIsGrouped>(mixed, flip, quant_params, pairs);
  widen<kCodec, kIsGrouped>(mixed + kWords, flip, quant_params, pairs + kOctet / 2);
}

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_CODECS_CUH
