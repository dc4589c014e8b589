// Reads, writes and fills the elements of host matrices.
#ifndef TESTS_SUPPORT_ELEMENTS_H
#define TESTS_SUPPORT_ELEMENTS_H

#include <nibkern.h>

// Elements of a host view of up to two axes; a vector is row 0.
uint64_t code_at(const nbk_view *view, int64_t row, int64_t column);
double value_at(const nbk_view *view, int64_t row, int64_t column);
void set_code_at(const nbk_view *view, int64_t row, int64_t column, uint64_t code);
void set_value_at(const nbk_view *view, int64_t row, int64_t column, double value);

// Floats of either sign, in the three binades below 2^exponent.
void fill_floats(const nbk_view *view, int exponent, uint64_t seed);

// Of a format of up to 8 bits. Every finite code is as likely as any other.
void fill_codes(const nbk_view *codes, uint64_t seed);

#endif  // TESTS_SUPPORT_ELEMENTS_H
