// out[i] = the value of in[i] (see <nibkern/tensor/quantized.h>), rounded from f32 to out's format.
// The CPU and the GPU give the same bits, but for the sign and payload of a NaN.
//
// Shapes     `out` has the shape of in->codes, and a float format of 8 bits or more.
// Strides    Any, and any alignment. `out` overlaps neither itself nor a view of `in`.
// Overflow   Saturates by default, so finite codes and scales give finite values. NaN stays NaN.
// Indices    A bad in->group_index is refused on the CPU. On a GPU it gives NaN for that column
//            and is a fault, NBK_FAULT_INDEX (see exec.h).
// Workspace  None.
#ifndef NIBKERN_KERNELS_CONVERT_DEQUANTIZE_DEQUANTIZE_H
#define NIBKERN_KERNELS_CONVERT_DEQUANTIZE_DEQUANTIZE_H

#include <nibkern/tensor/exec.h>
#include <nibkern/tensor/quantized.h>
#include <nibkern/types/scalar.h>

NBK_BEGIN_C

typedef struct nbk_dequantize_options {
  uint32_t struct_size;   // sizeof(nbk_dequantize_options)
  nbk_overflow overflow;  // Here NBK_OVERFLOW_DEFAULT saturates.
} nbk_dequantize_options;

// `exec` and `options` may be NULL, for the defaults.
NBK_API nbk_status nbk_dequantize(const nbk_exec *exec, const nbk_view *out,
                                  const nbk_quantized *in, const nbk_dequantize_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_CONVERT_DEQUANTIZE_DEQUANTIZE_H
