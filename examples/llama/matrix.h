// Brings tensors to the device in the form that nbk_matmul takes.
#ifndef EXAMPLES_LLAMA_MATRIX_H
#define EXAMPLES_LLAMA_MATRIX_H

#include "examples/llama/convert.h"

// Whether `next` can follow the rows of `first` in one matrix, with no change to a value.
bool llama_can_join(const nbk_quantized *first, const nbk_quantized *next);

// Stacks the parts, quantizes plain ones by the scheme, and refuses a value that is not finite in
// the activations' format. Both functions block, so the parts may then be freed.
bool llama_place_matrix(const llama_placement *place, nbk_weight *out, const nbk_quantized *parts,
                        int count, llama_scheme scheme);

// The same for plain tensors of any rank, which keep their format. No magnitude may pass `limit`.
bool llama_place_vector(const llama_placement *place, nbk_view *out, const nbk_quantized *parts,
                        int count, float limit);

// Replaces a placed vector by (value + offset) * factor, in f32.
bool llama_adjust_vector(const llama_placement *place, nbk_view *vector, float offset,
                         float factor);

// A matrix's values in the activations' format, checked as llama_place_matrix checks them.
bool llama_place_values(const llama_placement *place, nbk_view *out, const nbk_quantized *matrix);

// Replaces a plain matrix by a quantized one on the device, which is not yet a weight.
bool llama_quantize_matrix(const llama_placement *place, nbk_quantized *matrix,
                           llama_scheme scheme);

#endif  // EXAMPLES_LLAMA_MATRIX_H
