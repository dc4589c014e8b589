#include "tests/support/oracle.h"

#include <float.h>
#include <string.h>

#include "tests/support/random.h"

_Static_assert(LDBL_MANT_DIG >= 64, "long double must hold a 64-bit integer");

typedef struct definition {
  int bits;
  int exponent_bits;  // 0 for an integer.
  int mantissa_bits;
  int bias;
  long double lowest;
  long double max;
  uint64_t infinity;  // 0 for none.
  uint64_t nan;       // 0 for none.
} definition;

#define SIGNED(bits) {bits, 0, 0, 0, -0x1p-1L * 0x1p##bits##L, 0x1p-1L * 0x1p##bits##L - 1, 0, 0}
#define UNSIGNED(bits) {bits, 0, 0, 0, 0, 0x1p##bits##L - 1, 0, 0}
#define FLOAT(bits, exponent, mantissa, bias, max, infinity, nan) \
  {bits, exponent, mantissa, bias, -(max), max, infinity, nan}

// clang-format off
static const definition definitions[NBK_DTYPE_END] = {
    [NBK_F64] = FLOAT(64, 11, 52, 1023, DBL_MAX, 0x7FF0000000000000, 0x7FF8000000000000),
    [NBK_F32] = FLOAT(32, 8, 23, 127, FLT_MAX, 0x7F800000, 0x7FC00000),
    [NBK_TF32] = FLOAT(32, 8, 10, 127, 0x1.FFCp127, 0x7F800000, 0x7FC00000),
    [NBK_F16] = FLOAT(16, 5, 10, 15, 65504, 0x7C00, 0x7E00),
    [NBK_BF16] = FLOAT(16, 8, 7, 127, 0x1.FEp127, 0x7F80, 0x7FC0),
    [NBK_F8_E4M3] = FLOAT(8, 4, 3, 7, 448, 0, 0x7F),
    [NBK_F8_E5M2] = FLOAT(8, 5, 2, 15, 57344, 0x7C, 0x7E),
    [NBK_F8_E4M3FNUZ] = FLOAT(8, 4, 3, 8, 240, 0, 0x80),
    [NBK_F8_E5M2FNUZ] = FLOAT(8, 5, 2, 16, 57344, 0, 0x80),
    [NBK_F6_E2M3] = FLOAT(6, 2, 3, 1, 7.5, 0, 0),
    [NBK_F6_E3M2] = FLOAT(6, 3, 2, 3, 28, 0, 0),
    [NBK_F4_E2M1] = FLOAT(4, 2, 1, 1, 6, 0, 0),
    [NBK_F8_E8M0] = FLOAT(8, 8, 0, 127, 0x1p127, 0, 0xFF),
    [NBK_I2] = SIGNED(2),    [NBK_I4] = SIGNED(4),     [NBK_I8] = SIGNED(8),
    [NBK_I16] = SIGNED(16),  [NBK_I32] = SIGNED(32),   [NBK_I64] = SIGNED(64),
    [NBK_U1] = UNSIGNED(1),  [NBK_U2] = UNSIGNED(2),   [NBK_U4] = UNSIGNED(4),
    [NBK_U8] = UNSIGNED(8),  [NBK_U16] = UNSIGNED(16), [NBK_U32] = UNSIGNED(32),
    [NBK_U64] = UNSIGNED(64),
};
// clang-format on

static uint64_t all_bits(const definition *format) { return UINT64_MAX >> (64 - format->bits); }
static uint64_t sign_bit(const definition *format) { return UINT64_C(1) << (format->bits - 1); }

static int ignored_bits(const definition *format) {
  return format->bits - 1 - format->exponent_bits - format->mantissa_bits;
}

int oracle_bits(nbk_dtype dtype) { return definitions[dtype].bits; }

long double oracle_value(nbk_dtype dtype, uint64_t code) {
  const definition *format = &definitions[dtype];
  if (format->exponent_bits == 0) {
    const long double value = (long double)code;
    return value > format->max ? value - ldexpl(1, format->bits) : value;
  }
  if (format->nan && code == format->nan) return NAN;
  if (dtype == NBK_F8_E8M0) return ldexpl(1, (int)code - format->bias);
  const uint64_t fields = (code & ~sign_bit(format)) >> ignored_bits(format);
  const uint64_t one = UINT64_C(1) << format->mantissa_bits;
  const int exponent = (int)(fields / one);
  long double value = ldexpl((long double)(fields % one + (exponent > 0 ? one : 0)),
                             (exponent > 0 ? exponent : 1) - format->bias - format->mantissa_bits);
  if (value > format->max) value = format->infinity && fields % one == 0 ? INFINITY : NAN;
  return code & sign_bit(format) ? -value : value;
}

static uint64_t integer_code(const definition *format, long double value, nbk_rounding rounding) {
  if (isnan(value)) return 0;
  value = rounding == NBK_ROUND_TOWARD_ZERO ? truncl(value) : rintl(value);
  value = fminl(fmaxl(value, format->lowest), format->max);
  return (uint64_t)(value < 0 ? value + ldexpl(1, format->bits) : value);
}

// As ml_dtypes: see tests/golden.
static uint64_t e8m0_code(long double value, nbk_overflow overflow) {
  if (isnan(value) || value <= 0) return 0xFF;
  if (value >= 0x1.8p127L) return overflow == NBK_OVERFLOW_SATURATE ? 0xFE : 0xFF;
  if (value < 0x1p-126L) return value > 0x1p-127L;
  const int exponent = ilogbl(value);
  const int code = exponent + 127 + (value >= ldexpl(1.5L, exponent));
  return (uint64_t)code;
}

static int exponent_of(const definition *format, long double magnitude) {
  return magnitude < ldexpl(1, 1 - format->bias) ? 1 - format->bias : ilogbl(magnitude);
}

uint64_t oracle_code(nbk_dtype dtype, long double value, nbk_overflow overflow,
                     nbk_rounding rounding) {
  const definition *format = &definitions[dtype];
  if (format->exponent_bits == 0) return integer_code(format, value, rounding);
  if (dtype == NBK_F8_E8M0) return e8m0_code(value, overflow);
  if (isnan(value)) return format->nan;
  const uint64_t sign = signbit(value) ? sign_bit(format) : 0;
  long double magnitude = fabsl(value);
  if (isfinite(magnitude)) {
    const int step = exponent_of(format, magnitude) - format->mantissa_bits;
    magnitude = ldexpl(rintl(ldexpl(magnitude, -step)), step);
  }
  if (magnitude > format->max) {
    if (format->infinity && overflow != NBK_OVERFLOW_SATURATE) return sign | format->infinity;
    if (format->nan && overflow == NBK_OVERFLOW_NONFINITE) return format->nan;
    magnitude = format->max;
  }
  if (magnitude == 0 && sign == format->nan) return 0;
  // The leading one of a normal number lands in the exponent field, and adds the 1 taken off here.
  const int exponent = exponent_of(format, magnitude);
  const uint64_t fields = ((uint64_t)(exponent + format->bias - 1) << format->mantissa_bits) +
                          (uint64_t)ldexpl(magnitude, format->mantissa_bits - exponent);
  return sign | fields << ignored_bits(format);
}

double oracle_double(nbk_dtype dtype, uint64_t code) {
  static float known[NBK_DTYPE_END][1 << 16];
  if (dtype == NBK_F32) {
    float value;
    memcpy(&value, &(uint32_t){(uint32_t)code}, sizeof value);
    return value;
  }
  if (definitions[dtype].bits > 16) return (double)oracle_value(dtype, code);
  if (known[dtype][code] == 0) known[dtype][code] = (float)oracle_value(dtype, code);
  return known[dtype][code];
}

double oracle_spacing(nbk_dtype dtype, double value) {
  const definition *format = &definitions[dtype];
  const int exponent = isnormal(value) ? nbk_max(ilogb(value), 1 - format->bias) : 1 - format->bias;
  return ldexp(1, exponent - format->mantissa_bits);
}

uint64_t oracle_code_near(nbk_dtype dtype, int exponent, uint64_t bits) {
  const definition *format = &definitions[dtype];
  const int field = nbk_min(nbk_max(exponent + format->bias, 1), (1 << format->exponent_bits) - 2);
  if (dtype == NBK_F8_E8M0) return (uint64_t)field;
  const uint64_t one = UINT64_C(1) << format->mantissa_bits;
  return (bits >> 63) * sign_bit(format) | (uint64_t)field * one | (bits & (one - 1));
}

bool oracle_same(nbk_dtype dtype, uint64_t a, uint64_t b) {
  return a == b || (isnan(oracle_value(dtype, a)) && isnan(oracle_value(dtype, b)));
}

uint64_t oracle_hard_code(nbk_dtype from, nbk_dtype to, uint64_t *random) {
  const definition *source = &definitions[from];
  const definition *target = &definitions[to];
  const uint64_t step = UINT64_C(1)
                        << (target->exponent_bits && to != NBK_F8_E8M0 ? ignored_bits(target) : 0);
  const uint64_t code = random_bits(random) >> random_int(random, 0, 1) * random_int(random, 0, 63);
  long double value;
  switch (random_int(random, 0, 7)) {
    case 0: {
      const long double edges[] = {0,           INFINITY, NAN, target->max, target->max + 0.5L,
                                   source->max, 1};
      value = edges[random_int(random, 0, 6)] * (code & 1 ? -1 : 1);
      break;
    }
    case 1:
    case 2:
    case 3: return code & all_bits(source);
    default:
      value = oracle_value(to, code & all_bits(target)) / 2 +
              oracle_value(to, (code + step) & all_bits(target)) / 2;
  }
  const uint64_t nearest = oracle_code(from, value, NBK_OVERFLOW_NONFINITE, NBK_ROUND_NEAREST_EVEN);
  return (nearest + (uint64_t)random_int(random, -1, 1)) & all_bits(source);
}
