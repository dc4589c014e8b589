// The formats by their definitions, in long double, with none of the library's tables or codecs.
// Its 64 or more significant bits hold every value of every format.
#ifndef TESTS_SUPPORT_ORACLE_H
#define TESTS_SUPPORT_ORACLE_H

#include <nibkern.h>

int oracle_bits(nbk_dtype dtype);
long double oracle_value(nbk_dtype dtype, uint64_t code);
uint64_t oracle_code(nbk_dtype dtype, long double value, nbk_overflow overflow,
                     nbk_rounding rounding);

// Equal bits, or both NaN.
bool oracle_same(nbk_dtype dtype, uint64_t a, uint64_t b);

// A code of `from` that is likely to be hard to convert to `to`: a tie, a limit, a special value.
uint64_t oracle_hard_code(nbk_dtype from, nbk_dtype to, uint64_t *random);

#endif  // TESTS_SUPPORT_ORACLE_H
