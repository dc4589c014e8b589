// Converts elements packed low bits first in 32-bit words, with the GPU's instructions where it
// has them. Results equal those of scalar.h on every input. Pass constants for the type and count.
#ifndef NIBKERN_TYPES_WORDS_H
#define NIBKERN_TYPES_WORDS_H

#include <nibkern/types/scalar.h>

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800

NBK_INLINE void nbk_decode_f16_pair_(uint32_t pair, float *values) {
  asm("{.reg .b16 low, high;\n"
      " mov.b32 {low, high}, %2;\n"
      " cvt.f32.f16 %0, low;\n"
      " cvt.f32.f16 %1, high;}"
      : "=f"(values[0]), "=f"(values[1])
      : "r"(pair));
}

// Integer-to-float instructions run at a fraction of the rate of additions, so the code, offset to
// be non-negative, goes into the mantissa of 2^23 and a subtraction finishes it.
NBK_INLINE float nbk_decode_small_int_(nbk_format format, uint32_t code) {
  const uint32_t zero = 0x4B000000U | (uint32_t)-nbk_int_min(format);
  return nbk_f32_from_bits((code & (uint32_t)nbk_low_bits(format.bits)) ^ zero) -
         nbk_f32_from_bits(zero);
}

NBK_INLINE uint32_t nbk_encode_small_int_(nbk_format format, float value) {
  int32_t whole;  // The instruction saturates, and turns NaN into zero.
  asm("cvt.rni.s32.f32 %0, %1;" : "=r"(whole) : "f"(value));
  whole = whole < (int32_t)nbk_int_min(format) ? (int32_t)nbk_int_min(format) : whole;
  whole = whole > (int32_t)nbk_int_max(format) ? (int32_t)nbk_int_max(format) : whole;
  return (uint32_t)whole & (uint32_t)nbk_low_bits(format.bits);
}

// E2M1's codes are a line in the magnitude that bends at 2 and 4 and ends at 6: the least of four
// lines. Each is rounded by being added to 2^23. The saturating step turns NaN into zero.
NBK_INLINE uint32_t nbk_encode_e2m1_(float value) {
  const float eighth = __fmul_rn(value, 0.125F);
  const float magnitude = __saturatef(fabsf(eighth));
  const float code =
      fminf(fminf(__fmaf_rn(magnitude, 16, 0x1p23F), __fmaf_rn(magnitude, 8, 0x1p23F + 2)),
            fminf(__fmaf_rn(magnitude, 4, 0x1p23F + 4), 0x1p23F + 7));
  return (nbk_f32_bits(code) & 7) | (nbk_f32_bits(eighth) >> 28 & 8);
}

// Both return false where the GPU has nothing better than the portable codec.
NBK_INLINE bool nbk_hardware_decode_pair_(nbk_format format, uint32_t pair, float *values) {
  if (format.kind != NBK_KIND_FLOAT) {
    values[0] = nbk_decode_small_int_(format, pair);
    values[1] = nbk_decode_small_int_(format, pair >> format.bits);
    return true;
  }
  switch (format.dtype) {
    case NBK_F16: break;
    // E5M2 is the high byte of an f16.
    case NBK_F8_E5M2: asm("prmt.b32 %0, %0, 0, 0x1404;" : "+r"(pair)); break;
    // The eight magnitudes are high bytes of an f16 too, looked up by a permute.
    case NBK_F4_E2M1:
      pair = (__byte_perm(0x3E3C3800, 0x46444240, (pair & 7) << 4 | (pair & 0x70) << 8)) |
             (pair & 8) << 12 | (pair & 0x80) << 24;
      break;
#if __CUDA_ARCH__ >= 890
    case NBK_F8_E4M3: asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((uint16_t)pair)); break;
#endif
    default: return false;
  }
  nbk_decode_f16_pair_(pair, values);
  return true;
}

// A paired cvt puts its first source in the high half.
#define NBK_CVT_PAIR_(type, constraint, result) \
  asm("cvt.rn." type ".f32 %0, %1, %2;" : constraint(result) : "f"(high), "f"(low))

NBK_INLINE bool nbk_hardware_encode_pair_(nbk_format format, float low, float high, bool saturate,
                                          uint32_t *pair) {
  if (format.kind != NBK_KIND_FLOAT) {
    *pair = nbk_encode_small_int_(format, low) | nbk_encode_small_int_(format, high) << format.bits;
  } else if (format.dtype == NBK_F4_E2M1) {
    *pair = nbk_encode_e2m1_(low) | nbk_encode_e2m1_(high) << 4;
  } else if (format.dtype == NBK_F16 && saturate) {
    NBK_CVT_PAIR_("satfinite.f16x2", "=r", *pair);
  } else if (format.dtype == NBK_F16) {
    NBK_CVT_PAIR_("f16x2", "=r", *pair);
  } else if (format.dtype == NBK_BF16 && saturate) {
    NBK_CVT_PAIR_("satfinite.bf16x2", "=r", *pair);
  } else if (format.dtype == NBK_BF16) {
    NBK_CVT_PAIR_("bf16x2", "=r", *pair);
#if __CUDA_ARCH__ >= 890
  } else if (format.dtype == NBK_F8_E4M3 || format.dtype == NBK_F8_E5M2) {
    uint16_t bytes;
    if (format.dtype == NBK_F8_E4M3) {
      NBK_CVT_PAIR_("satfinite.e4m3x2", "=h", bytes);
    } else {
      NBK_CVT_PAIR_("satfinite.e5m2x2", "=h", bytes);
    }
    *pair = bytes;
    if (!saturate) {
      // The instruction always saturates, and the code after the maximum is the non-finite one.
      // The tie at 464 rounds down to an even code, the one at 61440 up.
      const float last_finite = format.dtype == NBK_F8_E4M3 ? 464.0F : 0x1.DFFFFEp15F;
      *pair += (fabsf(low) > last_finite ? 1U : 0U) + (fabsf(high) > last_finite ? 0x100U : 0U);
    }
#endif
  } else {
    return false;
  }
  return true;
}

#undef NBK_CVT_PAIR_
#define NBK_HARDWARE_PAIRS_
#endif

// Two codes of 16 bits or fewer, from the low bits of `pair`.
NBK_INLINE void nbk_decode_pair(nbk_format format, uint32_t pair, float *values) {
#ifdef NBK_HARDWARE_PAIRS_
  if (nbk_hardware_decode_pair_(format, pair, values)) return;
#endif
  values[0] = nbk_decode(format, pair);
  values[1] = nbk_decode(format, pair >> format.bits);
}

// The reverse. Bits above the two codes are zero.
NBK_INLINE uint32_t nbk_encode_pair(nbk_format format, float low, float high,
                                    nbk_overflow overflow) {
#ifdef NBK_HARDWARE_PAIRS_
  uint32_t pair;
  if (nbk_hardware_encode_pair_(format, low, high, nbk_saturates(format, overflow), &pair)) {
    return pair;
  }
#endif
  return nbk_encode(format, low, overflow, NBK_ROUND_NEAREST_EVEN) |
         nbk_encode(format, high, overflow, NBK_ROUND_NEAREST_EVEN) << format.bits;
}

// `count` elements of a narrow format whose size divides 32 bits.
NBK_INLINE void nbk_unpack(nbk_dtype dtype, float *values, const uint32_t *words, int count) {
  const nbk_format format = nbk_format_of(dtype);
  if (format.bits == 32) {
    NBK_UNROLL
    for (int i = 0; i < count; ++i) values[i] = nbk_decode(format, words[i]);
    return;
  }
  NBK_UNROLL
  for (int i = 0; i < count; i += 2) {
    float pair[2];
    nbk_decode_pair(format, words[i * format.bits / 32] >> (i * format.bits % 32), pair);
    values[i] = pair[0];
    if (i + 1 < count) values[i + 1] = pair[1];
  }
}

// The reverse. Unused bits of the last word are zero.
NBK_INLINE void nbk_pack(nbk_dtype dtype, uint32_t *words, const float *values, int count,
                         nbk_overflow overflow) {
  const nbk_format format = nbk_format_of(dtype);
  if (format.bits == 32) {
    // Every f32 is its own code, unless infinities saturate.
    const bool as_is = dtype == NBK_F32 && !nbk_saturates(format, overflow);
    NBK_UNROLL
    for (int i = 0; i < count; ++i) {
      words[i] = as_is ? nbk_f32_bits(values[i])
                       : nbk_encode(format, values[i], overflow, NBK_ROUND_NEAREST_EVEN);
    }
    return;
  }
  uint32_t word = 0;
  NBK_UNROLL
  for (int i = 0; i < count; i += 2) {
    const int shift = i * format.bits % 32;
    const bool alone = i + 1 == count;
    uint32_t pair = nbk_encode_pair(format, values[i], values[alone ? i : i + 1], overflow);
    if (alone) pair >>= format.bits;
    word = shift == 0 ? pair : word | pair << shift;
    words[i * format.bits / 32] = word;
  }
}

#endif  // NIBKERN_TYPES_WORDS_H
