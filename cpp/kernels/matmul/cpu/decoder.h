// Decodes a weight to f32, a chunk of one row at a time.
#ifndef CPP_KERNELS_MATMUL_CPU_DECODER_H
#define CPP_KERNELS_MATMUL_CPU_DECODER_H

#include "cpp/kernels/common/cpu/vector_loops.h"
#include "cpp/kernels/common/weight/layout.h"

typedef struct nbk_decoder {
  const nbk_quantized_layout *layout;
  const nbk_vector_loops *loops;
  float levels[NBK_MOST_LEVELS];  // Set for 4-bit codes, tables and signs.
  nbk_quant_params quant_params;
} nbk_decoder;

// `layout` is a matrix with elements. A table's levels are rounded to `x_format`.
void nbk_decoder_init(nbk_decoder *self, const nbk_quantized_layout *layout, nbk_dtype x_format);

// From 1 to NBK_CHUNK values of a row, starting at column `first`.
void nbk_decode_chunk(nbk_decoder *self, int64_t row, int64_t first, int64_t count, float *values);

// Rounds up to NBK_CHUNK values to f16 or bf16, in place.
void nbk_round_floats(nbk_dtype dtype, float *values, int64_t count);

#endif  // CPP_KERNELS_MATMUL_CPU_DECODER_H
