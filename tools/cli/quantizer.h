// Quantizes rows of host memory, on the CPU or through a GPU, in fixed buffers.
#ifndef TOOLS_CLI_QUANTIZER_H
#define TOOLS_CLI_QUANTIZER_H

#include "tools/cli/options.h"

// The most elements in a row, and in a run of more than eight rows.
enum { QUANTIZER_ELEMENTS = 1 << 21 };

// How far the dequantized values are from the originals.
typedef struct error_sums {
  double squared_errors;
  double squared_values;  // Not finite if a value is not.
  float largest_error;
  int64_t overflowed;  // Beyond the range of the originals' format, in which engines dequantize.
  int64_t flushed;
} error_sums;

// The RMS error, relative to the RMS of the values.
double error_percent(const error_sums *sums);

typedef struct quantizer_buffers {
  nbk_tensor originals;
  nbk_tensor codes;
  nbk_tensor scales;
  nbk_tensor zero_points;
  nbk_tensor restored;
} quantizer_buffers;

typedef struct quantizer {
  const scheme *scheme;
  int64_t group_size;  // 0 is the whole row.
  bool zero_points;
  bool short_scales;
  nbk_tensor gathered;
  nbk_tensor zero_point_words;
  quantizer_buffers host;
  quantizer_buffers gpu;
} quantizer;

// As the file stores them, in the quantizer's own buffers.
typedef struct quantized_rows {
  const void *codes;
  uint64_t code_bytes;
  const void *scales;
  uint64_t scale_bytes;
  const void *zero_points;
  uint64_t zero_point_bytes;
} quantized_rows;

// Close the quantizer whether or not this succeeds.
nbk_status quantizer_open(quantizer *self, const quantize_options *options, int64_t widest_row);

// The format of the scales of weights that have this one.
nbk_dtype quantizer_scale_dtype(const quantizer *self, nbk_dtype weights);

// How many rows of this width go in one run: a multiple of eight, as zero points are packed.
int64_t quantizer_rows(int64_t width);

// `rows` is a matrix of f32, f16 or bf16. Its errors are added to `sums`.
nbk_status quantizer_run(quantizer *self, quantized_rows *out, error_sums *sums,
                         const nbk_view *rows);

void quantizer_close(quantizer *self);

#endif  // TOOLS_CLI_QUANTIZER_H
