// Sets of shards, which say by their names how many they are: model-00001-of-00003.safetensors.
#ifndef CPP_IO_SHARDS_H
#define CPP_IO_SHARDS_H

#include "cpp/io/safetensors_index.h"

// Whether the path is named like one of a set.
bool nbk_is_shard(const char *path);
bool nbk_same_shard_set(const char *a, const char *b);

// The paths of the visible safetensors files and indexes beside `file`, sorted. The caller frees
// the list, also after a failure.
nbk_status nbk_list_weight_files(nbk_records *paths, const char *file);

// Adds to index->shards the files beside `path` that belong to the same sets, and sets
// index->missing if a set is still short.
nbk_status nbk_complete_shards(nbk_index *index, const char *path);

#endif  // CPP_IO_SHARDS_H
