// The ways that a matrix, a vector or a workspace lies in its buffer.
#ifndef TESTS_SUPPORT_PLACEMENT_H
#define TESTS_SUPPORT_PLACEMENT_H

#include "tests/support/harness.h"

// PADDED rows start at multiples of 16 bytes, with gaps between.
typedef enum placement {
  DENSE,
  PADDED,
  SHIFTED,
  ODD_BYTES,
  STRIDED,
  REVERSED,
  TRANSPOSED,
  PLACEMENTS
} placement;

const char *placement_name(placement where);
test_layout place_matrix(placement where, int64_t rows, int64_t columns);
test_layout place_vector(placement where, int64_t count);

// Bytes at an odd address unless DENSE, already on the back end. Any float read from them is NaN.
test_tensor create_scratch(placement where, uint64_t bytes);

// `given`, or the defaults for NULL, with such bytes or a zeroed tensor as its workspace.
nbk_exec exec_with_workspace(const nbk_exec *given, const test_tensor *scratch);

// Fills the expected buffer with NaN, or for an odd seed with what is 1e30 in bf16 and f32.
void surround(test_tensor *tensor, uint64_t seed);

#endif  // TESTS_SUPPORT_PLACEMENT_H
