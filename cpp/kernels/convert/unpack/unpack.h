// Turns a weight back into a plain matrix.
#ifndef NIBKERN_KERNELS_CONVERT_UNPACK_UNPACK_H
#define NIBKERN_KERNELS_CONVERT_UNPACK_UNPACK_H

#include <nibkern/kernels/common/weight.h>
#include <nibkern/kernels/convert/dequantize/dequantize.h>

NBK_BEGIN_C

// What nbk_dequantize gives for the matrix that the weight was made from, bit for bit, under the
// same contract; a matrix that is not quantized is cast under that overflow rule.
NBK_API nbk_status nbk_weight_dequantize(const nbk_exec *exec, const nbk_view *out,
                                         const nbk_weight *in,
                                         const nbk_dequantize_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_CONVERT_UNPACK_UNPACK_H
