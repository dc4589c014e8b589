// Which of a folder's files make up its model.
#ifndef CPP_IO_FOLDER_H
#define CPP_IO_FOLDER_H

#include "cpp/io/safetensors_index.h"

// What a path stands for.
typedef struct nbk_source {
  nbk_path path;      // One file, an index, or the first shard of a set that has no index.
  bool is_shard_set;  // The last of those.
  bool in_folder;     // It was chosen from a folder, not named.
} nbk_source;

nbk_status nbk_find_source(nbk_source *out, const char *path);

// Refuses a file beside a folder's checkpoint that holds more of the same model.
nbk_status nbk_check_other_files(const nbk_safetensors *checkpoint, const char *path);

// The paths of the indexes that list a file and of all their shards, or else those of the file's
// set. The caller frees the list, also after a failure.
nbk_status nbk_list_related_files(nbk_records *paths, const char *file);

// The path of its source.
const char *nbk_safetensors_path(const nbk_safetensors *checkpoint);

// Whether `path` is, or links to, one of the checkpoint's shards or its index.
bool nbk_safetensors_has_file(const nbk_safetensors *checkpoint, const char *path);

#endif  // CPP_IO_FOLDER_H
