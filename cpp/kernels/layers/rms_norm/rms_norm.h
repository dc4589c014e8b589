// out = s * weight / sqrt(mean(s^2) + epsilon) along each row, where s is x, or with a residual
// x + residual rounded to the residual's format. The options add to that, in this order:
//
//   NBK_NORM_SUBTRACT_MEAN    s less its mean takes the place of s, as in a layer norm
//   NBK_NORM_WEIGHT_PLUS_ONE  1 + weight takes the place of the weight
//   bias                      is added
//   NBK_NORM_BEFORE_RESIDUAL  the residual is added here, and not to x
//   scale                     multiplies all of that
//
// Shapes     x, out, the residual and the sum are [..., K], with any leading axes or none. The
//            weight and the bias are [K]. K is at most 2^30.
// Formats    Each is f32, f16 or bf16. The sum has the residual's format.
// Precision  f32, rounded once to `out`; overflow gives infinity. A row whose sum of squares
//            passes f32's range is NaN.
// Same bits  A row depends on its own data only, not on the other rows or on strides. Where `out`
//            has the format of s, it is what nbk_matmul's norm makes of s on the same back end.
// Strides    Any, and any alignment. `out` and the sum share no element with any other view, except
//            that each may be exactly x or exactly the residual.
// Workspace  None.
#ifndef NIBKERN_KERNELS_LAYERS_RMS_NORM_RMS_NORM_H
#define NIBKERN_KERNELS_LAYERS_RMS_NORM_RMS_NORM_H

#include <nibkern/tensor/exec.h>
#include <nibkern/tensor/quantized.h>
#include <nibkern/tensor/status.h>

NBK_BEGIN_C

enum {
  NBK_NORM_WEIGHT_PLUS_ONE = 1,  // It needs a weight.
  NBK_NORM_BEFORE_RESIDUAL = 2,  // It needs a residual, and takes no sum.
  NBK_NORM_SUBTRACT_MEAN = 4,
};

// NULL pointers are absent.
typedef struct nbk_rms_norm_options {
  uint32_t struct_size;  // sizeof(nbk_rms_norm_options)
  uint32_t flags;
  const nbk_view *residual;
  const nbk_view *sum;  // An output, for s. It needs a residual.
  const nbk_view *bias;
  float scale;        // Finite; 0 for none.
  uint32_t reserved;  // 0
} nbk_rms_norm_options;

// `epsilon` is finite and not negative. `weight` may be NULL, for ones, and `exec` and `options`,
// for the defaults.
NBK_API nbk_status nbk_rms_norm(const nbk_exec *exec, const nbk_view *out, const nbk_view *x,
                                const nbk_view *weight, float epsilon,
                                const nbk_rms_norm_options *options);

// The same in one kernel with nbk_quantize, for nbk_matmul_quantized. It has the bits of that op on
// a result in x's format, which is f16 or bf16. `out` has f8_e4m3 codes, f32 scales for each row or
// each 128 columns of one, and no other part. It overlaps nothing.
NBK_API nbk_status nbk_rms_norm_quantized(const nbk_exec *exec, const nbk_quantized *out,
                                          const nbk_view *x, const nbk_view *weight, float epsilon,
                                          const nbk_rms_norm_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_LAYERS_RMS_NORM_RMS_NORM_H
