// Parses and checks all of a GGUF file but its tensors' data.
#ifndef CPP_IO_GGUF_HEADER_H
#define CPP_IO_GGUF_HEADER_H

#include "cpp/io/gguf.h"

#include "cpp/io/gguf_types.h"
#include "cpp/io/mapping.h"

typedef struct nbk_gguf_record {
  nbk_gguf_entry entry;
  const nbk_gguf_type *type;  // NULL if it is unknown.
  uint64_t offset;            // From the start of the data.
} nbk_gguf_record;

typedef struct nbk_gguf_header {
  nbk_gguf_contents contents;
  nbk_gguf_record *records;      // In the order of contents.tensors.
  struct nbk_gguf_piece *owned;  // Every allocation, as a chain.
} nbk_gguf_header;

// The result points into `data`. Free it whether or not this succeeds.
nbk_status nbk_gguf_read_header(nbk_gguf_header *out, const char *path, const uint8_t *data,
                                size_t bytes);
void nbk_gguf_free_header(nbk_gguf_header *header);

#endif  // CPP_IO_GGUF_HEADER_H
