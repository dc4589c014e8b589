// out[i] = in[i], converted as nbk_convert does (<nibkern/types/scalar.h>): any format to any
// format, rounded once to nearest even, with subnormals kept. The CPU and the GPU give the same
// bits, but for the sign and payload of a NaN. Between equal formats the bits are copied, unless
// infinities are to saturate.
//
// Shapes     Equal. To broadcast, give `in` a stride of 0. With no elements nothing is launched.
// Strides    Any, and any alignment. Each stride of `out` steps past all that its smaller ones
//            reach. A sub-byte `out` is contiguous, or has contiguous rows that each start a byte;
//            the bits around it are preserved.
// In place   Allowed if every element of `out` lies exactly on its element of `in`. Otherwise the
//            byte ranges that the two span must not meet.
// Workspace  None.
#ifndef NIBKERN_KERNELS_CONVERT_CAST_CAST_H
#define NIBKERN_KERNELS_CONVERT_CAST_CAST_H

#include <nibkern/tensor/exec.h>
#include <nibkern/tensor/view.h>
#include <nibkern/types/scalar.h>

NBK_BEGIN_C

typedef struct nbk_cast_options {
  uint32_t struct_size;   // sizeof(nbk_cast_options)
  nbk_overflow overflow;  // NBK_OVERFLOW_NONFINITE needs an `out` with an infinity or a NaN.
  nbk_rounding rounding;  // NBK_ROUND_TOWARD_ZERO needs an integer `out`.
} nbk_cast_options;

// `exec` and `options` may be NULL, for the defaults.
NBK_API nbk_status nbk_cast(const nbk_exec *exec, const nbk_view *out, const nbk_view *in,
                            const nbk_cast_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_CONVERT_CAST_CAST_H
