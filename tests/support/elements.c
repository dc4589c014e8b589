#include "tests/support/elements.h"

#include <math.h>

#include "tests/support/oracle.h"
#include "tests/support/random.h"

static int64_t position_of(const nbk_view *view, int64_t row, int64_t column) {
  return view->offset + row * view->strides[0] + column * view->strides[view->rank == 2];
}

// No view here reaches below its data.
uint64_t code_at(const nbk_view *view, int64_t row, int64_t column) {
  const int bits = oracle_bits(view->dtype);
  const uint64_t bit = (uint64_t)(position_of(view, row, column) * bits);
  const uint8_t *bytes = (const uint8_t *)view->data + bit / 8;
  uint64_t window = bytes[0];
  for (uint64_t i = 1; i * 8 < bit % 8 + (uint64_t)bits; ++i) window |= (uint64_t)bytes[i] << i * 8;
  return window >> bit % 8 & ((UINT64_C(1) << bits) - 1);
}

NBK_INLINE void put(const nbk_view *view, int bits, int64_t row, int64_t column, uint64_t code) {
  const uint64_t bit = (uint64_t)(position_of(view, row, column) * bits);
  uint8_t *byte = (uint8_t *)view->data + bit / 8;
  code <<= bit % 8;
  for (uint64_t mask = ((UINT64_C(1) << bits) - 1) << bit % 8; mask; mask >>= 8, code >>= 8, ++byte)
    *byte = (uint8_t)((*byte & ~mask) | (code & mask));
}

void set_code_at(const nbk_view *view, int64_t row, int64_t column, uint64_t code) {
  put(view, oracle_bits(view->dtype), row, column, code);
}

double value_at(const nbk_view *view, int64_t row, int64_t column) {
  return oracle_double(view->dtype, code_at(view, row, column));
}

void set_value_at(const nbk_view *view, int64_t row, int64_t column, double value) {
  set_code_at(view, row, column,
              oracle_code(view->dtype, value, NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN));
}

void fill_floats(const nbk_view *view, int exponent, uint64_t seed) {
  const int64_t rows = view->rank == 2 ? view->shape[0] : 1;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < view->shape[view->rank - 1]; ++column) {
      const uint64_t bits = random_bits(&seed);
      const int binade = exponent - 1 - (uint16_t)(bits >> 32) % 3;
      set_code_at(view, row, column, oracle_code_near(view->dtype, binade, bits));
    }
  }
}

void fill_codes(const nbk_view *codes, uint64_t seed) {
  uint8_t finite[256];
  for (uint64_t i = 0; i < sizeof finite; ++i) {
    const uint64_t code = i % (UINT64_C(1) << oracle_bits(codes->dtype));
    finite[i] = (uint8_t)(isfinite(oracle_double(codes->dtype, code)) ? code : code / 4);
  }
  const int bits = oracle_bits(codes->dtype);
  for (int64_t row = 0; row < codes->shape[0]; ++row) {
    for (int64_t column = 0; column < codes->shape[1]; ++column)
      put(codes, bits, row, column, finite[random_bits(&seed) % sizeof finite]);
  }
}
