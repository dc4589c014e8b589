// Fills a quantized view (<nibkern/tensor/quantized.h>) from a tensor of any format, read as f32.
// The views that `out` has, and their formats, choose the scheme. The CPU and the GPU give the same
// codes and scales.
//
// Scales. With amax a group's largest magnitude, and qmin to qmax the range of the codes:
//   by default          amax / qmax; with a table, qmax is its largest magnitude
//   with zero points    (high - low) / (qmax - qmin), where low to high spans the group and 0. The
//                       zero point is qmin - low / scale, fractional if its format is a float.
//   E8M0 scales         2 ^ (floor(log2 amax) - floor(log2 qmax)), as in the MX specification
//   signs               the mean magnitude
//   with tensor_scale   that is chosen to give the tensor's amax the largest scale that the scales'
//                       format holds, and the scales are relative to it, as in NVFP4
// A scale is rounded to its format and kept inside that format's positive, finite range. It rounds
// to nearest, except that a subnormal f16 scale of codes other than signs rounds up.
//
// Codes. (x - offset) / scale + zero_point, with the stored scale, goes to the nearest code or
// table level, and saturates. A supplied scale of 0 gives a quotient of 0.
//
// NaN, infinity  A computed scale is NaN if its group has either, so the group comes back as NaN;
//                a computed tensor scale spreads that to the whole tensor. With supplied scales an
//                infinity saturates, and NaN stays NaN in fp8 or else gives a quotient of 0.
// Empty          With no elements nothing is written, not even a scale.
// Strides        Any, and any alignment. Sub-byte codes are contiguous, or have contiguous rows
//                that each start a byte. Computed zero points are whole bytes. Outputs overlap
//                nothing.
// Indices        As for nbk_dequantize; on a GPU a bad index gives the code of a NaN scale.
// Tables         One that does not ascend is refused on the CPU. On a GPU it gives wrong codes and
//                is a fault, NBK_FAULT_CODE_TABLE (see exec.h).
// Workspace      Only on a GPU, to compute a scale or tensor scale that covers more than 65,536
//                elements. Ask nbk_quantize_workspace. It needs no alignment.
#ifndef NIBKERN_KERNELS_CONVERT_QUANTIZE_QUANTIZE_H
#define NIBKERN_KERNELS_CONVERT_QUANTIZE_QUANTIZE_H

#include <nibkern/tensor/exec.h>
#include <nibkern/tensor/quantized.h>

NBK_BEGIN_C

typedef int32_t nbk_scale_rule;
enum {
  NBK_SCALE_DEFAULT = 0,
  // All views but the codes are inputs. Offsets and a group index need this.
  NBK_SCALE_SUPPLIED = 1,
  // For E8M0 scales: the least power of two with which nothing saturates.
  NBK_SCALE_ROUND_UP = 2,
  // For signed integers with no zero points: amax / (qmax + 0.5), which uses the lowest code too.
  NBK_SCALE_FULL_RANGE = 3,
};

enum {
  // The tensor scale is an input, as for NVFP4 activations with a calibrated one.
  NBK_QUANTIZE_SUPPLIED_TENSOR_SCALE = 1,
};

typedef struct nbk_quantize_options {
  uint32_t struct_size;  // sizeof(nbk_quantize_options)
  uint32_t flags;
  nbk_scale_rule rule;
} nbk_quantize_options;

// `exec` and `options` may be NULL, for the defaults.
NBK_API nbk_status nbk_quantize(const nbk_exec *exec, const nbk_quantized *out, const nbk_view *in,
                                const nbk_quantize_options *options);

// The bytes of exec->workspace that nbk_quantize needs. It looks at no pointer, stride or data.
NBK_API nbk_status nbk_quantize_workspace(uint64_t *bytes, const nbk_quantized *out,
                                          const nbk_quantize_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_CONVERT_QUANTIZE_QUANTIZE_H
