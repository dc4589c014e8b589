// The portable codec, which defines every conversion. A code is an element's bits, right-aligned.
//
// Conversion rounds once, to nearest even, and keeps subnormals. NaN stays NaN, with any sign and
// payload, or becomes +0 in a format that has none. The narrow float codecs are integer arithmetic;
// the others assume the default rounding mode and no flush-to-zero.
#ifndef NIBKERN_TYPES_SCALAR_H
#define NIBKERN_TYPES_SCALAR_H

#include <math.h>
#include <nibkern/types/format.h>

// What a value beyond the target's range becomes, an infinity included. Formats with neither
// infinity nor NaN always saturate.
typedef int32_t nbk_overflow;
enum {
  NBK_OVERFLOW_DEFAULT = 0,    // Infinity if the format has one, else saturate; NaN for E8M0.
  NBK_OVERFLOW_SATURATE = 1,   // The largest finite value of that sign.
  NBK_OVERFLOW_NONFINITE = 2,  // Infinity if the format has one, else NaN.
};

// How a float becomes an integer.
typedef int32_t nbk_rounding;
enum { NBK_ROUND_NEAREST_EVEN = 0, NBK_ROUND_TOWARD_ZERO = 1 };

#define NBK_BIT_CAST_(name, To, From)        \
  NBK_INLINE To name(From from) {            \
    To to;                                   \
    __builtin_memcpy(&to, &from, sizeof to); \
    return to;                               \
  }
NBK_BIT_CAST_(nbk_f32_bits, uint32_t, float)
NBK_BIT_CAST_(nbk_f32_from_bits, float, uint32_t)
NBK_BIT_CAST_(nbk_f64_bits, uint64_t, double)
NBK_BIT_CAST_(nbk_f64_from_bits, double, uint64_t)
#undef NBK_BIT_CAST_

#define NBK_F32_MAGNITUDE_ 0x7FFFFFFFU
#define NBK_F32_INFINITY_ 0x7F800000U
#define NBK_F32_NAN_ 0x7FC00000U
#define NBK_F64_MAGNITUDE_ UINT64_C(0x7FFFFFFFFFFFFFFF)
#define NBK_F64_INFINITY_ UINT64_C(0x7FF0000000000000)

NBK_CONSTEXPR bool nbk_saturates(nbk_format format, nbk_overflow overflow) {
  if (overflow != NBK_OVERFLOW_DEFAULT && nbk_has_nan(format)) {
    return overflow == NBK_OVERFLOW_SATURATE;
  }
  return !nbk_has_infinity(format) && format.specials != NBK_SPECIALS_FNU;
}

NBK_INLINE uint32_t nbk_decode_float_bits_(nbk_format format, uint32_t code) {
  const int32_t mantissa = format.mantissa_bits;
  const int32_t width = format.exponent_bits + mantissa;
  if (format.specials == NBK_SPECIALS_FNU) {
    // Code 0 is 2^-127, a subnormal of f32.
    return code == 0xFF ? NBK_F32_NAN_ : (code == 0 ? 0x00400000U : code << 23);
  }
  if (format.exponent_bits == 8) {
    // f32, tf32 and bf16 are the leading bits of an f32.
    return code << (32 - format.bits) & UINT32_MAX << (23 - mantissa);
  }
  const uint32_t sign = code >> width << 31;
  const uint32_t magnitude = code & ((1U << width) - 1);
  const uint32_t fields = magnitude << (23 - mantissa);
  // A subnormal is its mantissa times the smallest step, and that product is exact.
  const float step = nbk_f32_from_bits((uint32_t)(128 - format.bias - mantissa) << 23);
  const uint32_t subnormal = nbk_f32_bits((float)(int32_t)magnitude * step);
  const uint32_t normal = fields + ((uint32_t)(127 - format.bias) << 23);
  // A mask instead of a branch, which around a float product would keep loops from vectorising.
  const uint32_t is_subnormal = 0U - (magnitude >> mantissa == 0);
  uint32_t result = (subnormal & is_subnormal) | (normal & ~is_subnormal);
  if (magnitude > (uint32_t)nbk_max_magnitude_(format)) result = fields | NBK_F32_INFINITY_;
  if (format.specials == NBK_SPECIALS_FNUZ && code == 1U << width) result = NBK_F32_NAN_;
  return sign | result;
}

// Follows ml_dtypes: ties go up, anything above 2^-127 gets at least code 1, and zero and
// negative numbers are NaN.
NBK_INLINE uint32_t nbk_encode_e8m0_(uint32_t bits, bool saturate) {
  if (bits == 0 || bits > NBK_F32_INFINITY_) return 0xFF;
  const uint32_t code = bits <= 0x00400000U ? 0 : (bits + 0x00400000U) >> 23;
  return saturate && code == 0xFF ? 0xFE : code;
}

// The exponent and mantissa fields nearest to a non-negative f32, as if the exponent had no top.
NBK_INLINE uint32_t nbk_round_magnitude_(nbk_format format, uint32_t magnitude) {
  int32_t shift = 23 - format.mantissa_bits;
  uint32_t unrounded = magnitude;
  if (shift == 0) return magnitude;
  if (format.exponent_bits != 8) {
    const int32_t exponent = (int32_t)(magnitude >> 23) - 127 + format.bias;
    // Below the normal range the leading one joins the mantissa, one place lower for each binade.
    // From 25 places on the result is zero, which also covers f32's own zero and subnormals.
    const int32_t deeper = shift + 1 - exponent;
    unrounded = exponent > 0 ? magnitude - ((uint32_t)(127 - format.bias) << 23)
                             : (magnitude & 0x007FFFFFU) | 0x00800000U;
    shift = exponent > 0 ? shift : (deeper < 25 ? deeper : 25);
  }
  // Just under half a step, and one more from an odd value, carries exactly where nearest-even
  // rounds up. A carry out of the mantissa raises the exponent, as it should.
  return (unrounded + (1U << (shift - 1)) - 1 + (unrounded >> shift & 1)) >> shift;
}

NBK_INLINE uint32_t nbk_encode_float_bits_(nbk_format format, uint32_t bits, bool saturate) {
  if (format.specials == NBK_SPECIALS_FNU) return nbk_encode_e8m0_(bits, saturate);
  const int32_t width = format.exponent_bits + format.mantissa_bits;
  const uint32_t magnitude = bits & NBK_F32_MAGNITUDE_;
  const uint32_t max = (uint32_t)nbk_max_magnitude_(format);
  // The code after the largest finite one is infinity, or NaN where there is no infinity.
  const uint32_t ceiling = saturate ? max : max + 1;
  uint32_t sign = bits >> 31 << width;
  uint32_t code = nbk_round_magnitude_(format, magnitude);
  code = code < ceiling ? code : ceiling;
  if (format.specials == NBK_SPECIALS_FNUZ && code == 0) sign = 0;
  code |= sign;
  if (magnitude > NBK_F32_INFINITY_) {
    const uint32_t quiet = nbk_has_infinity(format) ? 1U << (format.mantissa_bits - 1) : 0;
    code = nbk_has_nan(format) ? (max + 1) | quiet : 0;
  }
  return code << (format.bits - 1 - width);
}

// The exact value of a code of a narrow format (see nbk_is_narrow). Higher bits are ignored.
NBK_INLINE float nbk_decode(nbk_format format, uint32_t code) {
  code &= (uint32_t)nbk_low_bits(format.bits);
  if (format.kind == NBK_KIND_FLOAT) return nbk_f32_from_bits(nbk_decode_float_bits_(format, code));
  const int32_t sign = (int32_t)-nbk_int_min(format);
  return (float)(((int32_t)code ^ sign) - sign);
}

// The code of a value in a narrow format.
NBK_INLINE uint32_t nbk_encode(nbk_format format, float value, nbk_overflow overflow,
                               nbk_rounding rounding) {
  const uint32_t bits = nbk_f32_bits(value);
  if (format.kind == NBK_KIND_FLOAT) {
    return nbk_encode_float_bits_(format, bits, nbk_saturates(format, overflow));
  }
  const float lowest = (float)(int32_t)nbk_int_min(format);
  const float max = (float)(int32_t)nbk_int_max(format);
  value = (bits & NBK_F32_MAGNITUDE_) > NBK_F32_INFINITY_ ? 0.0F : value;
  value = value < lowest ? lowest : value;
  value = value > max ? max : value;
  const int32_t whole = (int32_t)(rounding == NBK_ROUND_TOWARD_ZERO ? value : rintf(value));
  return (uint32_t)whole & (uint32_t)nbk_low_bits(format.bits);
}

// The exact value of a code of any format, in 64 bits: the bits of an f64 for a float format, an
// int64_t for a signed one and a uint64_t for an unsigned one.
NBK_INLINE uint64_t nbk_decode_wide(nbk_format format, uint64_t code) {
  if (format.kind == NBK_KIND_FLOAT) {
    return format.bits == 64 ? code : nbk_f64_bits((double)nbk_decode(format, (uint32_t)code));
  }
  const uint64_t sign = 0 - (uint64_t)nbk_int_min(format);
  return ((code & nbk_low_bits(format.bits)) ^ sign) - sign;
}

// Rounds toward zero and sets the last bit if anything was lost. Rounding that again, to a format
// at least two bits shorter, gives what one rounding would.
NBK_INLINE float nbk_round_to_odd_(double value) {
  const float nearest = (float)value;
  const uint64_t wanted = nbk_f64_bits(value) & NBK_F64_MAGNITUDE_;
  const uint64_t got = nbk_f64_bits((double)nearest) & NBK_F64_MAGNITUDE_;
  if (wanted == got || wanted > NBK_F64_INFINITY_) return nearest;
  return nbk_f32_from_bits((nbk_f32_bits(nearest) - (got > wanted)) | 1);
}

NBK_INLINE uint64_t nbk_encode_f64_(nbk_format format, double value, nbk_overflow overflow,
                                    nbk_rounding rounding) {
  const uint64_t bits = nbk_f64_bits(value);
  const uint64_t magnitude = bits & NBK_F64_MAGNITUDE_;
  if (format.kind == NBK_KIND_FLOAT) {
    if (format.bits == 64) {
      return bits - (magnitude == NBK_F64_INFINITY_ && nbk_saturates(format, overflow));
    }
    const float single = format.dtype == NBK_F32 ? (float)value : nbk_round_to_odd_(value);
    return nbk_encode_float_bits_(format, nbk_f32_bits(single), nbk_saturates(format, overflow));
  }
  if (magnitude > NBK_F64_INFINITY_) return 0;
  const double whole = rounding == NBK_ROUND_TOWARD_ZERO ? trunc(value) : rint(value);
  // A 64-bit maximum rounds up to a power of two, which is still the first value out of range.
  if (whole >= (double)nbk_int_max(format)) return nbk_int_max(format);
  if (whole >= 0) return (uint64_t)whole;
  const int64_t lowest = nbk_int_min(format);
  return (uint64_t)(whole > (double)lowest ? (int64_t)whole : lowest) & nbk_low_bits(format.bits);
}

// The code, in any format, of what nbk_decode_wide gave for a format of that kind.
NBK_INLINE uint64_t nbk_encode_wide(nbk_format format, nbk_kind kind, uint64_t wide,
                                    nbk_overflow overflow, nbk_rounding rounding) {
  double value = nbk_f64_from_bits(wide);
  if (kind != NBK_KIND_FLOAT) {
    const bool negative = kind == NBK_KIND_SIGNED && wide >> 63 != 0;
    uint64_t magnitude = negative ? 0 - wide : wide;
    if (format.kind != NBK_KIND_FLOAT) {
      const uint64_t limit = negative ? 0 - (uint64_t)nbk_int_min(format) : nbk_int_max(format);
      magnitude = magnitude < limit ? magnitude : limit;
      return (negative ? 0 - magnitude : magnitude) & nbk_low_bits(format.bits);
    }
    if (format.bits < 64 && magnitude >> 53 != 0) {
      // Rounded to odd at bit 11, the integer fits an f64 exactly.
      magnitude = (magnitude | ((magnitude & 0x7FF) + 0x7FF)) & ~UINT64_C(0x7FF);
    }
    value = negative ? -(double)magnitude : (double)magnitude;
  }
  return nbk_encode_f64_(format, value, overflow, rounding);
}

// Any format to any format.
NBK_INLINE uint64_t nbk_convert(nbk_format to, nbk_format from, uint64_t code,
                                nbk_overflow overflow, nbk_rounding rounding) {
  if (nbk_is_narrow(to) && nbk_is_narrow(from)) {
    return nbk_encode(to, nbk_decode(from, (uint32_t)code), overflow, rounding);
  }
  return nbk_encode_wide(to, from.kind, nbk_decode_wide(from, code), overflow, rounding);
}

#endif  // NIBKERN_TYPES_SCALAR_H
