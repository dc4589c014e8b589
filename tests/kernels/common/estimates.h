// The steps of a matmul in double precision, each with a bound on an op's error.
#ifndef TESTS_KERNELS_COMMON_ESTIMATES_H
#define TESTS_KERNELS_COMMON_ESTIMATES_H

#include "tests/kernels/common/weights.h"

// To nearest, as if the format had no greatest value.
double rounded_to(nbk_dtype dtype, double value);

// Covers what any value within the bound rounds to.
test_estimate estimate_rounded(nbk_dtype dtype, test_estimate value);

// Applies an RMS norm to a row of exact values, and rounds them to `dtype`.
void estimate_norm(test_estimate *x, int64_t count, nbk_dtype dtype, const nbk_view *norm,
                   double epsilon);

// Makes a row of x ready for estimate_dot. `more` is a share of error beyond that of f32 sums.
void allow_for_sums(test_estimate *x, int64_t count, double more);

// A row of a weight, for x of that format. A bound here is the sum of the magnitudes of its terms.
void estimate_weights(const test_weight *weight, nbk_dtype x, int64_t row, test_estimate *values);

test_estimate estimate_dot(const test_estimate *x, const test_estimate *weights, int64_t count);
test_estimate estimate_sum(test_estimate a, test_estimate b);
test_estimate estimate_product(test_estimate a, test_estimate b);

// Adds an element of a tensor, unless that is absent.
test_estimate estimate_plus(test_estimate sum, const test_tensor *addend, int64_t row,
                            int64_t column);

// What activation.h states. `up` may be NULL, and `limit` is as in an op's options.
test_estimate estimate_activation(nbk_activation activation, double limit, test_estimate gate,
                                  const test_estimate *up);

// Allows for the rounding of a finite result to an output's format.
test_estimate estimate_stored(nbk_dtype dtype, test_estimate result);

// For labels: " silu", say, and nothing for none.
const char *activation_word(nbk_activation activation);

#endif  // TESTS_KERNELS_COMMON_ESTIMATES_H
