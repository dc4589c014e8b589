// Reads requests out of one side of a paged cache, as floats. The CPU and the GPU give the same
// bits.
//
// Shapes     out is [batch, tokens, heads, head size] of f32, f16 or bf16, with any strides and
//            alignment. It overlaps nothing. Its tokens past a request's length are zeros.
// Values     Those of nbk_dequantize, or for f16 and bf16 data and a tail those of nbk_cast. Slots
//            past a request's length are not read. With NBK_CACHE_HADAMARD, K is dequantized to
//            f32, rotated again as in append.h, which undoes the rotation, and then rounded.
// Indices    A request whose length or indptr is negative, or more than the table or `out` holds,
//            is a fault (see exec.h), as is a page that the cache lacks. With a status word, their
//            tokens are zeros.
// Workspace  None.
#ifndef NIBKERN_KERNELS_ATTENTION_KV_CACHE_GATHER_GATHER_H
#define NIBKERN_KERNELS_ATTENTION_KV_CACHE_GATHER_GATHER_H

#include <nibkern/kernels/common/cache.h>

NBK_BEGIN_C

typedef struct nbk_cache_gather_options {
  uint32_t struct_size;  // sizeof(nbk_cache_gather_options)
  uint32_t flags;        // None yet.
} nbk_cache_gather_options;

// `exec` and `options` may be NULL, for the defaults.
NBK_API nbk_status nbk_cache_gather(const nbk_exec *exec, const nbk_view *out,
                                    const nbk_cache *cache, const nbk_page_table *table,
                                    const nbk_cache_gather_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_ATTENTION_KV_CACHE_GATHER_GATHER_H
