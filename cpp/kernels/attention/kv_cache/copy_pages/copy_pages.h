// Copies whole pages of one side of a cache, with their per-token scales, zero points and tails:
// page in_pages[i] of `in` to page out_pages[i] of `out`. No bit changes.
//
// Caches     They agree in all but their number of pages, strides and device. Per-tensor and
//            per-head scales are the caller's, and are neither copied nor compared.
// Devices    A cache may be in pinned host memory, which the GPU's kernel then reads or writes.
// Indices    Both lists are [copies]. A copy with a negative page is skipped. A page past the end
//            is a fault (see exec.h). With a status word, that copy is skipped too. Without, a GPU
//            sets every bit of a page whose source is missing, which is NaN in each float format.
// Overlap    `out` may be `in`. A page that one copy writes and another reads or writes gives
//            unspecified contents.
// Workspace  None.
#ifndef NIBKERN_KERNELS_ATTENTION_KV_CACHE_COPY_PAGES_COPY_PAGES_H
#define NIBKERN_KERNELS_ATTENTION_KV_CACHE_COPY_PAGES_COPY_PAGES_H

#include <nibkern/kernels/common/cache.h>

NBK_BEGIN_C

typedef struct nbk_cache_copy_pages_options {
  uint32_t struct_size;  // sizeof(nbk_cache_copy_pages_options)
  uint32_t flags;        // None yet.
} nbk_cache_copy_pages_options;

// `exec` and `options` may be NULL, for the defaults.
NBK_API nbk_status nbk_cache_copy_pages(const nbk_exec *exec, const nbk_cache *out,
                                        const nbk_cache *in, const nbk_view *out_pages,
                                        const nbk_view *in_pages,
                                        const nbk_cache_copy_pages_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_ATTENTION_KV_CACHE_COPY_PAGES_COPY_PAGES_H
