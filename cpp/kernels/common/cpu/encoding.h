// The format that floats are encoded in, and the rules for that.
#ifndef CPP_KERNELS_COMMON_CPU_ENCODING_H
#define CPP_KERNELS_COMMON_CPU_ENCODING_H

#include <nibkern/types/scalar.h>

typedef struct nbk_encoding {
  nbk_dtype dtype;
  nbk_overflow overflow;
  nbk_rounding rounding;
} nbk_encoding;

#endif  // CPP_KERNELS_COMMON_CPU_ENCODING_H
