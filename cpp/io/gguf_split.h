// Finds and maps the files of a GGUF model, which may be split into numbered parts.
#ifndef CPP_IO_GGUF_SPLIT_H
#define CPP_IO_GGUF_SPLIT_H

#include "cpp/io/gguf_header.h"

typedef struct nbk_gguf_files {
  int64_t count;
  nbk_gguf_header *headers;  // In the order of the parts.
  nbk_mapping *mappings;     // In the order of their addresses.
} nbk_gguf_files;

// `path` is a whole model, or any part of one. Free the result whether or not this succeeds.
nbk_status nbk_gguf_read_files(nbk_gguf_files *out, const char *path);
void nbk_gguf_free_files(nbk_gguf_files *files);

// The mapping that holds this byte, or NULL.
const nbk_mapping *nbk_gguf_find_mapping(const nbk_gguf_files *files, const void *data);

#endif  // CPP_IO_GGUF_SPLIT_H
