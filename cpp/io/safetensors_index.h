// Model folders, and the index that says which shard holds each tensor.
#ifndef CPP_IO_SAFETENSORS_INDEX_H
#define CPP_IO_SAFETENSORS_INDEX_H

#include <limits.h>

#include "cpp/io/mapping.h"
#include "cpp/io/records.h"

typedef struct nbk_path {
  char text[PATH_MAX];
} nbk_path;

bool nbk_ends_with(const char *text, const char *suffix);
bool nbk_is_index(const char *path);

// The path of `name` in the folder that holds `file`.
nbk_status nbk_path_beside(nbk_path *out, const char *file, const char *name);

// The file to open for a path: itself, or for a folder its one checkpoint or index.
nbk_status nbk_find_checkpoint(nbk_path *out, const char *path);

// Whether `path` is, or links to, one of the checkpoint's shards or its index.
bool nbk_safetensors_has_file(const nbk_safetensors *checkpoint, const char *path);

typedef struct nbk_index {
  nbk_records shards;   // Their paths, in order of first mention.
  nbk_records tensors;  // `file` counts in `shards`.
} nbk_index;

// The caller frees both lists, also after a failure.
nbk_status nbk_read_index(nbk_index *index, const char *path, const nbk_mapping *file);

// Checks the tensors of all shards against the index, and leaves them sorted, each name once.
// Those that the index omits are kept, as transformers keeps them.
nbk_status nbk_apply_index(const nbk_index *index, const char *path, nbk_records *tensors);

#endif  // CPP_IO_SAFETENSORS_INDEX_H
