// The formats by their definitions, in long double, with none of the library's tables or codecs.
// Its 64 or more significant bits hold every value of every format.
#ifndef TESTS_SUPPORT_ORACLE_H
#define TESTS_SUPPORT_ORACLE_H

#include <nibkern.h>

int oracle_bits(nbk_dtype dtype);
long double oracle_value(nbk_dtype dtype, uint64_t code);
uint64_t oracle_code(nbk_dtype dtype, long double value, nbk_overflow overflow,
                     nbk_rounding rounding);

// oracle_value, quick enough for whole matrices. For one thread only.
double oracle_double(nbk_dtype dtype, uint64_t code);

// The distance between a float format's values around `value`, as if it had no greatest one.
double oracle_spacing(nbk_dtype dtype, double value);

// A normal number from 2^exponent up to twice that, or in the nearest binade below the format's
// top one. Its sign is the top bit of `bits` and its mantissa the lowest ones.
uint64_t oracle_code_near(nbk_dtype dtype, int exponent, uint64_t bits);

// Equal bits, or both NaN.
bool oracle_same(nbk_dtype dtype, uint64_t a, uint64_t b);

// A code of `from` that is likely to be hard to convert to `to`: a tie, a limit, a special value.
uint64_t oracle_hard_code(nbk_dtype from, nbk_dtype to, uint64_t *random);

#endif  // TESTS_SUPPORT_ORACLE_H
