// Widens the cache's codes to pairs of f16 for the tensor cores.
#ifndef CPP_KERNELS_ATTENTION_CODECS_CUH
#define CPP_KERNELS_ATTENTION_CODECS_CUH

#include "cpp/kernels/attention/params.cuh"
#include "cpp/kernels/common/device/pairs.cuh"

namespace nbk::attention {

// The pairs that a word of codes widens to.
__host__ __device__ constexpr int pairs_of(Codec codec) { return 16 / bits_of(codec); }

// The zeros and the relative scales of the two halves of a pair.
struct QuantParams {
  uint32_t zeros;
  uint32_t scales;

  // For both halves, from a word with a zero and a scale.
  __device__ __forceinline__ static QuantParams of(uint32_t word) {
    return {__byte_perm(word, 0, 0x1010), __byte_perm(word, 0, 0x3232)};
  }
};

// To pairs of neighbours, or for nibbles of those four apart.
template <Codec kCodec>
__device__ __forceinline__ void widen(uint32_t word, uint32_t flip, QuantParams quant_params,
                                      bool is_grouped, uint32_t *pairs) {
  using Integers = SmallIntegers<NBK_F16>;
  if constexpr (kCodec == Codec::kInt4) {
    pairs[0] = Integers::nibbles<0>(word, flip, quant_params.zeros);
    pairs[1] = Integers::nibbles<1>(word, flip, quant_params.zeros);
    pairs[2] = Integers::nibbles<2>(word, flip, quant_params.zeros);
    pairs[3] = Integers::nibbles<3>(word, flip, quant_params.zeros);
  } else if constexpr (kCodec == Codec::kInt8) {
    pairs[0] = Integers::bytes<0>(word ^ flip, quant_params.zeros);
    pairs[1] = Integers::bytes<1>(word ^ flip, quant_params.zeros);
  } else if constexpr (kCodec == Codec::kE4m3) {
#if __CUDA_ARCH__ >= 890
    // In one statement, the upper half needs no shift.
    asm("{.reg .b16 low, high; mov.b32 {low, high}, %2; cvt.rn.f16x2.e4m3x2 %0, low; "
        "cvt.rn.f16x2.e4m3x2 %1, high;}"
        : "=r"(pairs[0]), "=r"(pairs[1])
        : "r"(word));
#else
    pairs[0] = widen_e4m3<NBK_F16>(word);
    pairs[1] = widen_e4m3<NBK_F16>(word >> 16);
#endif
  } else if constexpr (kCodec == Codec::kE5m2) {
    pairs[0] = __byte_perm(word, 0, 0x1404);
    pairs[1] = __byte_perm(word, 0, 0x3424);
  } else {
    pairs[0] = word;
  }
  if (!is_grouped || bits_of(kCodec) == 16) return;
#pragma unroll
  for (int i = 0; i < pairs_of(kCodec); ++i)
    pairs[i] = multiply_add_pairs<NBK_F16>(pairs[i], quant_params.scales, 0x80008000U);
}

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_CODECS_CUH
