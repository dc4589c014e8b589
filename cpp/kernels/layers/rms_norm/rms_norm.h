// out = s * weight / sqrt(mean(s^2) + epsilon) along each row, where s is x, or with a residual
// x + residual rounded to the residual's format.
//
// Shapes     x, out, the residual and the sum are [rows, K], and weight is [K]. K is at most 2^30.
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
#include <nibkern/tensor/status.h>
#include <nibkern/tensor/view.h>

NBK_BEGIN_C

// NULL pointers are absent.
typedef struct nbk_rms_norm_options {
  uint32_t struct_size;  // sizeof(nbk_rms_norm_options)
  uint32_t flags;        // None yet.
  const nbk_view *residual;
  const nbk_view *sum;  // An output, for s. It needs a residual.
} nbk_rms_norm_options;

// `epsilon` is finite and not negative. `exec` and `options` may be NULL, for the defaults.
NBK_API nbk_status nbk_rms_norm(const nbk_exec *exec, const nbk_view *out, const nbk_view *x,
                                const nbk_view *weight, float epsilon,
                                const nbk_rms_norm_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_LAYERS_RMS_NORM_RMS_NORM_H
