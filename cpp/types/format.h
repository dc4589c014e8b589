// The number formats: their ids, layouts, names and limits. In C++ every function is constexpr.
#ifndef NIBKERN_TYPES_FORMAT_H
#define NIBKERN_TYPES_FORMAT_H

#include <nibkern/types/config.h>

typedef int32_t nbk_kind;
enum { NBK_KIND_NONE = 0, NBK_KIND_FLOAT = 1, NBK_KIND_SIGNED = 2, NBK_KIND_UNSIGNED = 3 };

// Which codes of a format are not finite numbers.
typedef int32_t nbk_specials;
enum {
  NBK_SPECIALS_NONE = 0,
  NBK_SPECIALS_IEEE = 1,  // The top exponent holds the infinities and NaNs.
  NBK_SPECIALS_FN = 2,    // No infinity; the all-ones magnitude is NaN.
  NBK_SPECIALS_FNUZ = 3,  // No infinity; the code of -0 is the one NaN.
  NBK_SPECIALS_FNU = 4,   // No infinity, sign or zero; all ones is NaN.
};

// X(ID, id, name, kind, bits, exponent bits, mantissa bits, bias, specials). Ids never change.
// clang-format off
#define NBK_FORMATS(X)                                               \
  X(F64,          1, "f64",         FLOAT,    64, 11, 52, 1023, IEEE) \
  X(F32,          2, "f32",         FLOAT,    32,  8, 23,  127, IEEE) \
  X(TF32,         3, "tf32",        FLOAT,    32,  8, 10,  127, IEEE) \
  X(F16,          4, "f16",         FLOAT,    16,  5, 10,   15, IEEE) \
  X(BF16,         5, "bf16",        FLOAT,    16,  8,  7,  127, IEEE) \
  X(F8_E4M3,      6, "f8_e4m3",     FLOAT,     8,  4,  3,    7, FN)   \
  X(F8_E5M2,      7, "f8_e5m2",     FLOAT,     8,  5,  2,   15, IEEE) \
  X(F8_E4M3FNUZ,  8, "f8_e4m3fnuz", FLOAT,     8,  4,  3,    8, FNUZ) \
  X(F8_E5M2FNUZ,  9, "f8_e5m2fnuz", FLOAT,     8,  5,  2,   16, FNUZ) \
  X(F6_E2M3,     10, "f6_e2m3",     FLOAT,     6,  2,  3,    1, NONE) \
  X(F6_E3M2,     11, "f6_e3m2",     FLOAT,     6,  3,  2,    3, NONE) \
  X(F4_E2M1,     12, "f4_e2m1",     FLOAT,     4,  2,  1,    1, NONE) \
  X(F8_E8M0,     13, "f8_e8m0",     FLOAT,     8,  8,  0,  127, FNU)  \
  X(I2,          14, "i2",          SIGNED,    2,  0,  0,    0, NONE) \
  X(I4,          15, "i4",          SIGNED,    4,  0,  0,    0, NONE) \
  X(I8,          16, "i8",          SIGNED,    8,  0,  0,    0, NONE) \
  X(I16,         17, "i16",         SIGNED,   16,  0,  0,    0, NONE) \
  X(I32,         18, "i32",         SIGNED,   32,  0,  0,    0, NONE) \
  X(I64,         19, "i64",         SIGNED,   64,  0,  0,    0, NONE) \
  X(U1,          20, "u1",          UNSIGNED,  1,  0,  0,    0, NONE) \
  X(U2,          21, "u2",          UNSIGNED,  2,  0,  0,    0, NONE) \
  X(U4,          22, "u4",          UNSIGNED,  4,  0,  0,    0, NONE) \
  X(U8,          23, "u8",          UNSIGNED,  8,  0,  0,    0, NONE) \
  X(U16,         24, "u16",         UNSIGNED, 16,  0,  0,    0, NONE) \
  X(U32,         25, "u32",         UNSIGNED, 32,  0,  0,    0, NONE) \
  X(U64,         26, "u64",         UNSIGNED, 64,  0,  0,    0, NONE)
// clang-format on

// An element type: NBK_F16, NBK_F8_E4M3 (the FN variant, as in CUDA and safetensors), NBK_I4...
// Ids run from 1 to NBK_DTYPE_END - 1, and later versions may add more.
typedef int32_t nbk_dtype;
#define NBK_ENUMERATOR_(ID, id, ...) NBK_##ID = (id),
enum { NBK_DTYPE_NONE = 0, NBK_FORMATS(NBK_ENUMERATOR_) NBK_DTYPE_END };
#undef NBK_ENUMERATOR_

typedef struct nbk_format {
  nbk_dtype dtype;
  nbk_kind kind;
  int32_t bits;  // As stored: tf32 takes 32, of which the low 13 are ignored.
  int32_t exponent_bits;
  int32_t mantissa_bits;
  int32_t bias;
  nbk_specials specials;
} nbk_format;

// All zeros for an unknown id.
NBK_CONSTEXPR nbk_format nbk_format_of(nbk_dtype dtype) {
#define NBK_CASE_(ID, id, name, kind, bits, exponent, mantissa, bias, specials)        \
  case id: {                                                                           \
    const nbk_format format = {id,   NBK_KIND_##kind,        bits, exponent, mantissa, \
                               bias, NBK_SPECIALS_##specials};                         \
    return format;                                                                     \
  }
  switch (dtype) {
    NBK_FORMATS(NBK_CASE_)
    default: {
      const nbk_format none = {0, 0, 0, 0, 0, 0, 0};
      return none;
    }
  }
#undef NBK_CASE_
}

NBK_CONSTEXPR int32_t nbk_dtype_bits(nbk_dtype dtype) { return nbk_format_of(dtype).bits; }

NBK_CONSTEXPR const char *nbk_dtype_name(nbk_dtype dtype) {
#define NBK_CASE_(ID, id, name, ...) \
  case id: return name;
  switch (dtype) {
    NBK_FORMATS(NBK_CASE_)
    default: return "none";
  }
#undef NBK_CASE_
}

// The three look-ups give NBK_DTYPE_NONE where no format matches.
NBK_CONSTEXPR nbk_dtype nbk_dtype_from_name(const char *name) {
  for (nbk_dtype dtype = 1; name && dtype < NBK_DTYPE_END; ++dtype) {
    const char *known = nbk_dtype_name(dtype);
    int i = 0;
    while (known[i] != '\0' && known[i] == name[i]) ++i;
    if (known[i] == name[i]) return dtype;
  }
  return NBK_DTYPE_NONE;
}

NBK_CONSTEXPR nbk_dtype nbk_int_dtype(int32_t bits, bool is_signed) {
  const nbk_kind kind = is_signed ? NBK_KIND_SIGNED : NBK_KIND_UNSIGNED;
  for (nbk_dtype dtype = 1; dtype < NBK_DTYPE_END; ++dtype) {
    const nbk_format format = nbk_format_of(dtype);
    if (format.kind == kind && format.bits == bits) return dtype;
  }
  return NBK_DTYPE_NONE;
}

// Never an FNUZ format: (4, 3) is NBK_F8_E4M3.
NBK_CONSTEXPR nbk_dtype nbk_float_dtype(int32_t exponent_bits, int32_t mantissa_bits) {
  for (nbk_dtype dtype = 1; dtype < NBK_DTYPE_END; ++dtype) {
    const nbk_format format = nbk_format_of(dtype);
    if (format.kind == NBK_KIND_FLOAT && format.specials != NBK_SPECIALS_FNUZ &&
        format.exponent_bits == exponent_bits && format.mantissa_bits == mantissa_bits) {
      return dtype;
    }
  }
  return NBK_DTYPE_NONE;
}

NBK_CONSTEXPR bool nbk_has_infinity(nbk_format format) {
  return format.specials == NBK_SPECIALS_IEEE;
}

NBK_CONSTEXPR bool nbk_has_nan(nbk_format format) { return format.specials != NBK_SPECIALS_NONE; }

// Whether f32 holds every value of the format: all but f64 and the 32- and 64-bit integers.
NBK_CONSTEXPR bool nbk_is_narrow(nbk_format format) {
  return format.bits <= (format.kind == NBK_KIND_FLOAT ? 32 : 16);
}

// The lowest `bits` bits set, for 0 to 64.
NBK_CONSTEXPR uint64_t nbk_low_bits(int32_t bits) {
  return bits == 0 ? 0 : UINT64_MAX >> (64 - bits);
}

// The exact limits of an integer format.
NBK_CONSTEXPR uint64_t nbk_int_max(nbk_format format) {
  return nbk_low_bits(format.kind == NBK_KIND_SIGNED ? format.bits - 1 : format.bits);
}

NBK_CONSTEXPR int64_t nbk_int_min(nbk_format format) {
  return format.kind == NBK_KIND_SIGNED ? -(int64_t)nbk_int_max(format) - 1 : 0;
}

// The exponent and mantissa fields of a float format's largest finite value.
NBK_CONSTEXPR uint64_t nbk_max_magnitude_(nbk_format format) {
  const uint64_t all = nbk_low_bits(format.exponent_bits + format.mantissa_bits);
  switch (format.specials) {
    case NBK_SPECIALS_IEEE: return all - nbk_low_bits(format.mantissa_bits) - 1;
    case NBK_SPECIALS_FN:
    case NBK_SPECIALS_FNU: return all - 1;
    default: return all;
  }
}

// ldexp, which C++17 does not allow in constant expressions.
NBK_CONSTEXPR double nbk_times_power_of_two_(double value, int32_t exponent) {
  for (; exponent > 0; --exponent) value *= 2;
  for (; exponent < 0; ++exponent) value /= 2;
  return value;
}

typedef struct nbk_limits {
  double lowest;  // For E8M0, which has no sign or zero, 2^-127.
  double max;     // Rounded for 64-bit integers; nbk_int_max is exact.
  double min_normal;
  double min_positive;
  double epsilon;  // The step from 1 to the next value.
} nbk_limits;

// Finite values only. For integers the last three are 1.
NBK_CONSTEXPR nbk_limits nbk_limits_of(nbk_format format) {
  nbk_limits limits = {(double)nbk_int_min(format), (double)nbk_int_max(format), 1, 1, 1};
  if (format.kind != NBK_KIND_FLOAT) return limits;
  const int32_t mantissa = format.mantissa_bits;
  const bool only_powers = format.specials == NBK_SPECIALS_FNU;
  const uint64_t top = nbk_max_magnitude_(format);
  const uint64_t significand = (top & nbk_low_bits(mantissa)) + nbk_low_bits(mantissa) + 1;
  limits.max = nbk_times_power_of_two_((double)significand,
                                       (int32_t)(top >> mantissa) - format.bias - mantissa);
  limits.min_normal = nbk_times_power_of_two_(1, (only_powers ? 0 : 1) - format.bias);
  limits.min_positive = nbk_times_power_of_two_(limits.min_normal, -mantissa);
  limits.epsilon = nbk_times_power_of_two_(1, -mantissa);
  limits.lowest = only_powers ? limits.min_positive : -limits.max;
  return limits;
}

#endif  // NIBKERN_TYPES_FORMAT_H
