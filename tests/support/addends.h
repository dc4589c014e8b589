// Floats whose sum in f32 depends on the order, by enough to show after rounding to 16 bits.
#ifndef TESTS_SUPPORT_ADDENDS_H
#define TESTS_SUPPORT_ADDENDS_H

#include "tests/support/oracle.h"
#include "tests/support/random.h"

// Half are ±2^15, which cancel. The others lose most of their bits when added to one of those.
static inline uint64_t addend_code(nbk_dtype dtype, uint64_t *random) {
  const uint64_t bits = random_bits(random);
  if (bits >> 40 & 1) return oracle_code_near(dtype, -7, bits);
  return oracle_code(dtype, bits >> 63 ? -0x1p15 : 0x1p15, NBK_OVERFLOW_NONFINITE,
                     NBK_ROUND_NEAREST_EVEN);
}

#endif  // TESTS_SUPPORT_ADDENDS_H
