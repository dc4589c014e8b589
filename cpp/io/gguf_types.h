// ggml's tensor types: their sizes and their decoders.
#ifndef CPP_IO_GGUF_TYPES_H
#define CPP_IO_GGUF_TYPES_H

#include "cpp/io/gguf_decoder.h"

typedef struct nbk_gguf_type {
  const char *name;
  int32_t block_elements;
  int32_t block_bytes;
  const nbk_gguf_decoder *decoder;  // For the block types that load.
  nbk_dtype dtype;                  // For plain numbers.
} nbk_gguf_type;

// NULL for an id that ggml has dropped, or added since.
const nbk_gguf_type *nbk_gguf_find_type(uint32_t id);

#endif  // CPP_IO_GGUF_TYPES_H
