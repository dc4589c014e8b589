// How the blocks of a ggml type become the parts of an nbk_quantized.
#ifndef CPP_IO_GGUF_DECODER_H
#define CPP_IO_GGUF_DECODER_H

#include <nibkern/types/format.h>

// Where one block's parts go. Scales and offsets are aligned for their format.
typedef struct nbk_gguf_parts {
  uint8_t *codes;
  void *scales;
  void *offsets;
} nbk_gguf_parts;

enum { NBK_GGUF_LEVELS = 16 };

// What a block type loads as.
typedef struct nbk_gguf_decoder {
  void (*unpack)(nbk_gguf_parts out, const uint8_t *block);
  nbk_dtype codes;
  int32_t group;
  nbk_dtype scales;
  nbk_dtype offsets;   // Optional.
  const float *table;  // Optional: NBK_GGUF_LEVELS levels, each exact in f16 and bf16.
  // Optional. The decoder for these blocks, which is another if they do not fit this one's formats.
  const struct nbk_gguf_decoder *(*choose)(const uint8_t *blocks, int64_t count);
} nbk_gguf_decoder;

#endif  // CPP_IO_GGUF_DECODER_H
