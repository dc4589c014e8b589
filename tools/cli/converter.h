// Converts host memory a chunk at a time, on the CPU or through a GPU, in fixed buffers.
#ifndef TOOLS_CLI_CONVERTER_H
#define TOOLS_CLI_CONVERTER_H

#include <nibkern.h>

// Elements in a chunk: a multiple of eight, so whole bytes of any format.
enum { CHUNK_ELEMENTS = 1 << 21 };

typedef struct converter {
  nbk_cast_options options;
  nbk_tensor result;     // On the host.
  nbk_tensor gpu_input;  // Room for a chunk of any format.
  nbk_tensor gpu_result;
} converter;

// Close the converter whether or not this succeeds.
nbk_status converter_open(converter *self, nbk_dtype to, nbk_overflow overflow, nbk_device device);

// Converts a one-dimensional chunk. `result` views the
// converter's own buffer.
nbk_status converter_run(converter *self, nbk_view *result, const nbk_view *chunk);

void converter_close(converter *self);

#endif  // TOOLS_CLI_CONVERTER_H
