// Pairs of f16 or bf16 in a word, and widening codes to them exactly. `kHalf` is NBK_F16 or
// NBK_BF16.
#ifndef CPP_KERNELS_COMMON_DEVICE_PAIRS_CUH
#define CPP_KERNELS_COMMON_DEVICE_PAIRS_CUH

#include <nibkern/types/words.h>

namespace nbk {

template <nbk_dtype kHalf>
__device__ __forceinline__ uint32_t pair_of(float value) {
  return nbk_encode_pair(nbk_format_of(kHalf), value, value, NBK_OVERFLOW_NONFINITE);
}

template <nbk_dtype kHalf>
__device__ __forceinline__ uint32_t multiply_add_pairs(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result;
  if constexpr (kHalf == NBK_F16) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
  }
  return result;
}

// A byte alone in a half is that many times the least subnormal, so one multiply-add by the largest
// power of two gives (byte - zero) * kUnit, exactly for differences of up to 256. Unlike the trick
// of ORing into a mantissa, this takes all 8 bits in bf16, and so high nibbles without a shift.
template <nbk_dtype kHalf>
struct SmallIntegers {
  static constexpr nbk_format kFormat = nbk_format_of(kHalf);
  static constexpr float kUnit = 2.0F / (1 << kFormat.mantissa_bits);

  static constexpr uint32_t kDoubling = 0x10001U << kFormat.mantissa_bits;  // Of both halves.
  static constexpr uint32_t kFactor = 2 * kFormat.bias * kDoubling;

  // A zero as the functions below take it.
  __device__ __forceinline__ static uint32_t zero_of(int value) {
    return pair_of<kHalf>(static_cast<float>(-value) * kUnit);
  }

  // Multiplies a byte alone in a half into what it adds to a zero.
  static constexpr uint32_t kZeroFactor = kFactor | 0x80008000U;

  // Nibbles kNibble and kNibble + 4.
  template <int kNibble>
  __device__ __forceinline__ static uint32_t nibbles(uint32_t word, uint32_t zero) {
    constexpr int kShift = kNibble % 2 * 4;
    return multiply_add_pairs<kHalf>(word >> kNibble / 2 * 8 & 0x000F000FU << kShift,
                                     kFactor - kShift * kDoubling, zero);
  }

  // The same, with the bits of `flip` inverted, whose bytes are all alike. Left to itself the
  // compiler spends an instruction on that.
  template <int kNibble>
  __device__ __forceinline__ static uint32_t nibbles(uint32_t word, uint32_t flip, uint32_t zero) {
    constexpr int kShift = kNibble % 2 * 4;
    asm("lop3.b32 %0, %1, %2, %3, 0x28;"
        : "=r"(word)
        : "r"(word >> kNibble / 2 * 8), "r"(flip), "n"(0x000F000FU << kShift));
    return multiply_add_pairs<kHalf>(word, kFactor - kShift * kDoubling, zero);
  }

  // Bytes 2 * kPair and the next.
  template <int kPair>
  __device__ __forceinline__ static uint32_t bytes(uint32_t word, uint32_t zero) {
    return multiply_add_pairs<kHalf>(__byte_perm(word, 0, 0x4140 + kPair * 0x202), kFactor, zero);
  }
};

// The two low bytes of a word. Quick from sm_89.
template <nbk_dtype kHalf>
__device__ __forceinline__ uint32_t widen_e4m3(uint32_t word) {
#if __CUDA_ARCH__ >= 890
  if constexpr (kHalf == NBK_F16) {
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(word) : "h"(static_cast<uint16_t>(word)));
    return word;
  }
#endif
  float values[2];
  nbk_decode_pair(nbk_format_of(NBK_F8_E4M3), word, values);
  if constexpr (kHalf == NBK_BF16)
    return __byte_perm(nbk_f32_bits(values[0]), nbk_f32_bits(values[1]), 0x7632);
  return nbk_encode_pair(nbk_format_of(kHalf), values[0], values[1], NBK_OVERFLOW_NONFINITE);
}

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_DEVICE_PAIRS_CUH
