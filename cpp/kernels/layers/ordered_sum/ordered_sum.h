// out = ((terms[0] + terms[1]) + ... + terms[count - 1]) + residual, element by element.
//
// Shapes     `terms` is [count, rows, columns], and `out` and the residual [rows, columns]. Each is
//            f32, f16 or bf16. The sum of no terms is 0.
// Precision  f32 additions in that order, rounded once to `out`; overflow gives infinity. The CPU
//            and every GPU give the same bits, but for those of a NaN.
// Strides    Any, and any alignment. `out` shares no element with the others, or is exactly the
//            residual.
// Workspace  None.
#ifndef NIBKERN_KERNELS_LAYERS_ORDERED_SUM_ORDERED_SUM_H
#define NIBKERN_KERNELS_LAYERS_ORDERED_SUM_ORDERED_SUM_H

#include <nibkern/tensor/exec.h>
#include <nibkern/tensor/view.h>

NBK_BEGIN_C

typedef struct nbk_ordered_sum_options {
  uint32_t struct_size;      // sizeof(nbk_ordered_sum_options)
  uint32_t flags;            // None yet.
  const nbk_view *residual;  // Optional.
} nbk_ordered_sum_options;

// `exec` and `options` may be NULL, for the defaults.
NBK_API nbk_status nbk_ordered_sum(const nbk_exec *exec, const nbk_view *out, const nbk_view *terms,
                                   const nbk_ordered_sum_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_LAYERS_ORDERED_SUM_ORDERED_SUM_H
