// Parses and checks one safetensors file that is in memory.
#ifndef CPP_IO_SAFETENSORS_HEADER_H
#define CPP_IO_SAFETENSORS_HEADER_H

#include "cpp/io/records.h"

typedef struct nbk_catalog {
  nbk_records tensors;
  nbk_records metadata;
  bool has_metadata;
} nbk_catalog;

// Adds the file's tensors, which point into `data`, and its metadata. After a failure the catalog
// is good only for freeing.
nbk_status nbk_catalog_add_file(nbk_catalog *catalog, const char *path, const uint8_t *data,
                                size_t bytes);

void nbk_catalog_free(nbk_catalog *catalog);

#endif  // CPP_IO_SAFETENSORS_HEADER_H
