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
  const char *path;           // Of its file.
  const char *unapplied;      // The name of a scale that keeps it from loading, or NULL.
  bool is_attached;           // It is the `scale` of another entry.
} nbk_gguf_record;

typedef struct nbk_gguf_header {
  const char *path;
  const nbk_gguf_key *keys;  // Sorted by name.
  int64_t key_count;
  nbk_gguf_record *records;
  int64_t record_count;
  struct nbk_gguf_piece *owned;  // Every allocation, as a chain.
} nbk_gguf_header;

// The result points into `data`. Free it whether or not this succeeds. `allocated` counts the
// memory of all a model's headers, which has a limit.
nbk_status nbk_gguf_read_header(nbk_gguf_header *out, uint64_t *allocated, const char *path,
                                const uint8_t *data, size_t bytes);
void nbk_gguf_free_header(nbk_gguf_header *header);

// NULL if there is none.
const nbk_gguf_key *nbk_gguf_find_key(const nbk_gguf_header *header, const char *name);

#endif  // CPP_IO_GGUF_HEADER_H
