// A cast, as a call that the harness can run and check against the oracle.
#ifndef TESTS_KERNELS_CONVERT_CAST_CALL_H
#define TESTS_KERNELS_CONVERT_CAST_CALL_H

#include "tests/support/layouts.h"

typedef struct cast_call {
  test_call call;
  test_tensor out;
  test_tensor in;
  nbk_cast_options options;
} cast_call;

// An overflow rule or rounding that `to` cannot have is replaced by the default.
void cast_call_init(cast_call *self, nbk_dtype to, nbk_dtype from, const test_layouts *layouts,
                    nbk_overflow overflow, nbk_rounding rounding);
void cast_call_destroy(cast_call *self);

// Casts a contiguous host view on the back end, and returns the result on the host.
nbk_tensor cast_on_backend(nbk_dtype to, const nbk_view *in, nbk_overflow overflow);

#endif  // TESTS_KERNELS_CONVERT_CAST_CALL_H
