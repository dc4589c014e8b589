// One index of a tensor's first axis, as a tensor without that axis.
#ifndef EXAMPLES_LLAMA_SLICE_H
#define EXAMPLES_LLAMA_SLICE_H

#include <nibkern.h>

// Codes, scales, zero points and offsets have an axis for each of the tensor's.
enum { LLAMA_PARTS_WITH_AXES = 4 };

nbk_view llama_view_at(nbk_view view, int64_t index);

// Of [experts, rows, columns].
nbk_quantized llama_matrix_at(nbk_quantized stacked, int64_t expert);

#endif  // EXAMPLES_LLAMA_SLICE_H
