// Counts the inputs on which the GPU's instructions differ from the portable codec.
#ifndef TESTS_TYPES_HARDWARE_H
#define TESTS_TYPES_HARDWARE_H

#include <nibkern/types/scalar.h>

// The formats for which words.h has something other than the portable codec.
#define HARDWARE_FORMATS(X) \
  X(F16)                    \
  X(BF16) X(F8_E4M3) X(F8_E5M2) X(F4_E2M1) X(I16) X(U16) X(I8) X(U8) X(I4) X(U4) X(I2) X(U2) X(U1)

NBK_BEGIN_C

typedef struct sweep_result {
  unsigned long long checked;
  unsigned long long wrong;
} sweep_result;

// Encodes every f32, and decodes every 32-bit word, in both lanes of a pair.
sweep_result sweep_all_inputs(nbk_dtype dtype, nbk_overflow overflow);

NBK_END_C

#endif  // TESTS_TYPES_HARDWARE_H
