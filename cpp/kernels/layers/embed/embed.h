// Looks up rows of a weight: out[i] = table[ids[i]] * scale.
//
// Shapes     table is [N, K], in place or packed. ids is [tokens] of i32 or i64, and out is
//            [tokens, K] of f32, f16 or bf16.
// Values     The bits of nbk_weight_dequantize with its default options, so overflow saturates.
//            A scale is applied in f32, before the one rounding to `out`.
// Indices    An id outside [0, N) is a fault (see exec.h). With a status word its row is zeros.
// Strides    Any, and any alignment. `out` overlaps nothing.
// Workspace  None.
#ifndef NIBKERN_KERNELS_LAYERS_EMBED_EMBED_H
#define NIBKERN_KERNELS_LAYERS_EMBED_EMBED_H

#include <nibkern/kernels/common/weight.h>
#include <nibkern/tensor/exec.h>

NBK_BEGIN_C

typedef struct nbk_embed_options {
  uint32_t struct_size;  // sizeof(nbk_embed_options)
  uint32_t flags;        // None yet.
  float scale;           // Finite; 0 for none.
} nbk_embed_options;

// `exec` and `options` may be NULL, for the defaults.
NBK_API nbk_status nbk_embed(const nbk_exec *exec, const nbk_view *out, const nbk_weight *table,
                             const nbk_view *ids, const nbk_embed_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_LAYERS_EMBED_EMBED_H
