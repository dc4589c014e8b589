// out[i] is the index of the greatest logit in row i, and the lowest such index on a tie.
//
// Shapes     logits is [rows, vocabulary] of f32, f16 or bf16, and out is [rows] of i32 or i64. The
//            vocabulary is from 1 to 2^30; with no rows it may be 0.
// Order      -infinity masks a token, +infinity forces one, and -0 counts as +0.
// Faults     A NaN, and a row with nothing above -infinity, are NBK_FAULT_LOGITS (see exec.h). If
//            the call runs, NaN counts as -infinity and such a row gives 0, so the token is in
//            range.
// Strides    Any, and any alignment. `out` overlaps nothing.
// Workspace  On a GPU, where several blocks share a long row.
#ifndef NIBKERN_KERNELS_SAMPLING_ARGMAX_ARGMAX_H
#define NIBKERN_KERNELS_SAMPLING_ARGMAX_ARGMAX_H

#include <nibkern/tensor/exec.h>
#include <nibkern/tensor/status.h>
#include <nibkern/tensor/view.h>

NBK_BEGIN_C

typedef struct nbk_argmax_options {
  uint32_t struct_size;  // sizeof(nbk_argmax_options)
  uint32_t flags;        // None yet.
} nbk_argmax_options;

// The workspace for any call of up to that size. It may have any alignment and contents.
NBK_API nbk_status nbk_argmax_workspace(uint64_t *bytes, int64_t rows, int64_t vocabulary,
                                        const nbk_argmax_options *options);

// `exec` and `options` may be NULL, for the defaults.
NBK_API nbk_status nbk_argmax(const nbk_exec *exec, const nbk_view *out, const nbk_view *logits,
                              const nbk_argmax_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_SAMPLING_ARGMAX_ARGMAX_H
