// Scales that lie beside a weight. llama.cpp multiplies a product with `X.weight`, of any type, by
// `X.scale`: one number, or one for each expert of a stack. NVFP4 and BitNet models need theirs.
#ifndef CPP_IO_GGUF_SCALES_H
#define CPP_IO_GGUF_SCALES_H

#include "cpp/io/gguf_header.h"

// Sets the `scale` or `unapplied` of each weight that has one, and takes the scales that will be
// applied out of the list, which is sorted by name. Returns how many records are left.
int64_t nbk_gguf_attach_scales(nbk_gguf_record **records, int64_t count);

// One element of a scale.
float nbk_gguf_scale_at(const nbk_gguf_entry *scale, int64_t index);

// Multiplies `count` factors by a scale's elements from `first`, each over a run of `each`. `out`
// may start where `in` does.
void nbk_gguf_fold_scale(float *out, const void *in, nbk_dtype dtype, int64_t count,
                         const nbk_gguf_entry *scale, int64_t first, int64_t each);

#endif  // CPP_IO_GGUF_SCALES_H
