// What the RMS norm and the matmul's fused one share on both back ends.
#ifndef CPP_KERNELS_COMMON_MATH_RMS_H
#define CPP_KERNELS_COMMON_MATH_RMS_H

#include <math.h>
#include <nibkern/types/config.h>

enum { NBK_RMS_PARTIALS = 8 };  // The partial sums of squares in a row, on a GPU.

// A sum of squares that has overflowed would scale its row to zeros, which look like a result.
NBK_INLINE float nbk_guard_squares(float sum) { return sum == INFINITY ? NAN : sum; }

#endif  // CPP_KERNELS_COMMON_MATH_RMS_H
