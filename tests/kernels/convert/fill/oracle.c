#include "tests/kernels/convert/fill/oracle.h"

#include "tests/support/expect.h"
#include "tests/support/oracle.h"

typedef unsigned __int128 uint128;

void oracle_philox(uint32_t *counter, uint64_t seed) {
  for (uint32_t round = 0; round < 10; ++round) {
    const uint64_t a = (uint64_t)counter[0] * 0xD2511F53;
    const uint64_t b = (uint64_t)counter[2] * 0xCD9E8D57;
    counter[0] = (uint32_t)(b >> 32) ^ counter[1] ^ ((uint32_t)seed + round * 0x9E3779B9);
    counter[1] = (uint32_t)b;
    counter[2] = (uint32_t)(a >> 32) ^ counter[3] ^ ((uint32_t)(seed >> 32) + round * 0xBB67AE85);
    counter[3] = (uint32_t)a;
  }
}

uint64_t oracle_stream_bits(uint64_t seed, uint64_t offset, int64_t first, int count) {
  const int shift = (int)(first & 31);
  uint128 window = 0;
  for (int i = 0; 32 * i < shift + count; ++i) {
    const uint128 word = (uint128)offset + (uint64_t)(first / 32 + i);
    uint32_t block[4] = {(uint32_t)(word / 4), (uint32_t)(word / 4 >> 32), 0, 0};
    oracle_philox(block, seed);
    window |= (uint128)block[word % 4] << 32 * i;
  }
  return (uint64_t)((window >> shift) % ((uint128)1 << count));
}

long double oracle_normal(uint64_t seed, uint64_t offset, int64_t index, int bits,
                          long double *radius) {
  const uint64_t a = oracle_stream_bits(seed, offset, (index & ~1) * bits, bits);
  const uint64_t b = oracle_stream_bits(seed, offset, (index | 1) * bits, bits);
  const long double u = bits == 32 ? (float)a + 0.5F : (double)a + 0.5;
  const long double angle = 2 * M_PIl * ldexpl(b, -bits);
  *radius = sqrtl(-2 * logl(ldexpl(u, -bits)));
  return *radius * (index % 2 == 0 ? sinl(angle) : cosl(angle));
}

static uint64_t saturated(nbk_dtype dtype, long double value) {
  return oracle_code(dtype, value, NBK_OVERFLOW_SATURATE, NBK_ROUND_NEAREST_EVEN);
}

static bool is_integer(nbk_dtype dtype) { return dtype >= NBK_I2 && dtype <= NBK_U64; }

static uint64_t integer_code(nbk_dtype dtype, long double low, long double max, uint64_t seed,
                             uint64_t offset, int64_t index) {
  const int bits = oracle_bits(dtype);
  const uint128 count = (uint128)(max - low + 1);
  if (is_integer(dtype) && (count & (count - 1)) == 0) {
    return saturated(
        dtype, low + (uint64_t)(oracle_stream_bits(seed, offset, index * bits, bits) % count));
  }
  // Long multiplication, a word of the draw at a time, which leaves the product's whole part.
  const int words = bits <= 8 ? 1 : (bits <= 32 ? 2 : 4);
  uint128 whole = 0;
  for (int i = 0; i < words; ++i) {
    whole = (whole + count * oracle_stream_bits(seed, offset, (index * words + i) * 32, 32)) >> 32;
  }
  return saturated(dtype, low + (uint64_t)whole);
}

// The code of the next value up or down, for a value that has such a neighbour.
static uint64_t neighbour(nbk_dtype dtype, uint64_t code, int direction) {
  const uint64_t unit = dtype == NBK_TF32 ? 1 << 13 : 1;
  const long double value = oracle_value(dtype, code);
  if (value == 0) return saturated(dtype, direction * oracle_value(dtype, unit));
  const uint64_t next = value * direction > 0 ? code + unit : code - unit;
  return fabsl(value) == oracle_value(dtype, unit) && next < code ? 0 : next;
}

static uint64_t uniform_code(const fill_recipe *recipe, uint64_t seed, uint64_t offset,
                             int64_t index) {
  const nbk_dtype dtype = recipe->dtype;
  const double low = (double)recipe->first;
  const double high = (double)recipe->second;
  const int bits = oracle_bits(dtype) < 16 ? 16 : oracle_bits(dtype);
  const uint64_t draw = oracle_stream_bits(seed, offset, index * bits, bits);
  const long double fraction = bits == 16   ? (draw + 0.5L) / 0x1p16L
                               : bits == 32 ? (draw >> 8) / 0x1p24L
                                            : (draw >> 11) / 0x1p53L;
  const double unit = (double)(2 * fraction - 1);
  const double centre = high / 2 + low / 2;
  const double half = high / 2 - low / 2;
  const double value =
      bits == 64 ? fma(unit, half, centre) : fmaf((float)unit, (float)half, (float)centre);
  uint64_t code = saturated(dtype, value);
  while (oracle_value(dtype, code) < low) code = neighbour(dtype, code, 1);
  while (oracle_value(dtype, code) >= high) code = neighbour(dtype, code, -1);
  // Zero is positive where it is the interval's least value.
  const bool is_least_zero =
      oracle_value(dtype, code) == 0 && oracle_value(dtype, neighbour(dtype, code, -1)) < low;
  return is_least_zero ? 0 : code;
}

static uint64_t normal_code(const fill_recipe *recipe, uint64_t seed, uint64_t offset,
                            int64_t index) {
  const nbk_dtype dtype = recipe->dtype;
  const bool is_wide = oracle_bits(dtype) > (is_integer(dtype) ? 16 : 32);
  const nbk_fill_options options = {sizeof options, .seed = seed, .offset = offset,
                                    .first_index = index};
  float narrow = 0;
  double wide = 0;
  nbk_view one;
  REQUIRE_OK(nbk_view_init(&one, is_wide ? (void *)&wide : &narrow, is_wide ? NBK_F64 : NBK_F32,
                           nbk_cpu(), 0, NULL, NULL));
  REQUIRE_OK(nbk_fill_normal(NULL, &one, 0, 1, &options));
  return saturated(dtype, is_wide ? fma(wide, (double)recipe->second, (double)recipe->first)
                                  : fmaf(narrow, (float)recipe->second, (float)recipe->first));
}

uint64_t oracle_fill(const fill_recipe *recipe, uint64_t seed, uint64_t offset, int64_t index) {
  const nbk_dtype dtype = recipe->dtype;
  const int bits = oracle_bits(dtype);
  switch (recipe->kind) {
    case CONSTANT:
      return oracle_code(dtype, recipe->first, NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN);
    case BITS: return oracle_stream_bits(seed, offset, index * bits, bits);
    case INTEGERS: return integer_code(dtype, recipe->first, recipe->second, seed, offset, index);
    case NORMAL: return normal_code(recipe, seed, offset, index);
    default:
      if (!is_integer(dtype)) return uniform_code(recipe, seed, offset, index);
      return integer_code(dtype, ceill(recipe->first), ceill(recipe->second) - 1, seed, offset,
                          index);
  }
}
