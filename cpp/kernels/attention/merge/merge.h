// Merges the results of nbk_attention over separate tokens into that over all of them. For one
// token and head:
//
//   total = sum of exp(part_lses[i])
//   out   = sum of exp(part_lses[i]) * parts[i] / total,   lse = log(total)
//
// Sinks count once, so give them to one part only.
//
// Shapes     parts is [count, tokens, heads, head size] and out is [tokens, heads, head size], each
//            of f32, f16 or bf16. part_lses is [count, tokens, heads] of f32. Any extent may be 0.
// Strides    Any, and any alignment. Outputs share no element with any other view, except that out
//            may be exactly parts[0], and lse exactly part_lses[0].
// Empty      A part whose lse is -infinity, or +infinity as FlashAttention 2 marks an empty one, is
//            left out, whatever it holds. With none left, out is zeros and lse is -infinity. An lse
//            of NaN makes both NaN.
// Precision  Sums are f32, in the order of the parts. A finite result saturates in `out`.
// Same bits  A row's results depend on its own parts only, not on strides or the other rows. The
//            CPU's exponential differs from a GPU's in the last bits.
// Workspace  None.
#ifndef NIBKERN_KERNELS_ATTENTION_MERGE_MERGE_H
#define NIBKERN_KERNELS_ATTENTION_MERGE_MERGE_H

#include <nibkern/kernels/attention/attention.h>

NBK_BEGIN_C

typedef struct nbk_attention_merge_options {
  uint32_t struct_size;  // sizeof(nbk_attention_merge_options)
  uint32_t flags;        // NBK_ATTENTION_LSE_BASE_2, for part_lses and lse alike.
  const nbk_view *lse;   // An optional output: [tokens, heads] of f32.
} nbk_attention_merge_options;

// `exec` and `options` may be NULL, for the defaults.
NBK_API nbk_status nbk_attention_merge(const nbk_exec *exec, const nbk_view *out,
                                       const nbk_view *parts, const nbk_view *part_lses,
                                       const nbk_attention_merge_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_ATTENTION_MERGE_MERGE_H
