// Paths in a model folder, and the index that says which shard holds each tensor.
#ifndef CPP_IO_SAFETENSORS_INDEX_H
#define CPP_IO_SAFETENSORS_INDEX_H

#include <limits.h>

#include "cpp/io/mapping.h"
#include "cpp/io/records.h"

#define NBK_INDEX_SUFFIX ".safetensors.index.json"

typedef struct nbk_path {
  char text[PATH_MAX];
} nbk_path;

bool nbk_ends_with(const char *text, const char *suffix);
bool nbk_is_index(const char *path);

const char *nbk_file_name(const char *path);

// Whether both exist and are, or link to, one file.
bool nbk_same_file(const char *a, const char *b);

// The path of `name` in a folder, which may be "", or in the folder that holds `file`.
nbk_status nbk_path_in(nbk_path *out, const char *folder, const char *name);
nbk_status nbk_path_beside(nbk_path *out, const char *file, const char *name);

typedef struct nbk_index {
  nbk_records shards;   // Their paths, in order of first mention.
  nbk_records tensors;  // `file` counts in `shards`.
  double total_size;    // What it says that its tensors take, or 0.
  nbk_path missing;     // A shard that the others' names imply and that is not there, or "".
} nbk_index;

void nbk_index_free(nbk_index *index);

// The caller frees the index, also after a failure.
nbk_status nbk_read_index(nbk_index *index, const char *path, const nbk_mapping *file);

// Checks the tensors of all shards against the index, and leaves them sorted, each name once.
// Those that the index omits are kept, as transformers keeps them.
nbk_status nbk_apply_index(const nbk_index *index, const char *path, nbk_records *tensors);

#endif  // CPP_IO_SAFETENSORS_INDEX_H
