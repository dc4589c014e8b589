// ggml's tensor types: their sizes, and how the blocks of some become the parts of an
// nbk_quantized.
#ifndef CPP_IO_GGUF_TYPES_H
#define CPP_IO_GGUF_TYPES_H

#include <nibkern/types/format.h>

// Where one block's parts go. Scales and offsets are aligned for their format.
typedef struct nbk_gguf_parts {
  uint8_t *codes;
  void *scales;
  float *offsets;
} nbk_gguf_parts;

typedef struct nbk_gguf_type {
  const char *name;
  int32_t block_elements;
  int32_t block_bytes;
  nbk_dtype dtype;  // Of plain numbers, or of the unpacked codes.
  // The rest is for the quantized types that load.
  int32_t group;
  nbk_dtype scale_dtype;
  bool has_offsets;
  void (*unpack)(nbk_gguf_parts out, const uint8_t *block);
} nbk_gguf_type;

// NULL for an id that ggml has dropped, or added since.
const nbk_gguf_type *nbk_gguf_find_type(uint32_t id);

#endif  // CPP_IO_GGUF_TYPES_H
