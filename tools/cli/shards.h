// Writes an output's tensors: as one file or, in a folder, as transformers' shards and their index.
#ifndef TOOLS_CLI_SHARDS_H
#define TOOLS_CLI_SHARDS_H

#include "tools/cli/output.h"

// Starts zeroed.
typedef struct shards {
  nbk_safetensors_entry *tensors;  // They own their names and shapes.
  bool *joined;                    // For each: it shares a file with the one before it.
  int64_t tensor_count;
  nbk_safetensors_pair *metadata;
  int64_t metadata_count;
  const output *output;
  int64_t *firsts;  // Each shard's first tensor, and then tensor_count.
  int64_t count;
  int64_t started;
  nbk_safetensors_writer *writer;  // Of shard `started` - 1.
} shards;

// Adds tensor number self->tensor_count, named `like->name` and `suffix`, with the shape of `like`.
// Its type is `dtype`, or that of `like` for NBK_DTYPE_NONE.
int shards_add(shards *self, const nbk_safetensors_entry *like, const char *suffix, nbk_dtype dtype,
               bool joined);

// Every file gets the metadata of `contents`, if any, and with `for_transformers` a "format".
int shards_set_metadata(shards *self, const nbk_safetensors_contents *contents,
                        bool for_transformers);

// Divides the tensors, so that a shard has at most `shard_bytes` of data unless one group of joined
// tensors has more.
int shards_start(shards *self, const output *to, uint64_t shard_bytes);

// Adds a tensor's next bytes. All tensors before its group of joined ones must be whole.
int shards_append(shards *self, int64_t index, const void *data, uint64_t bytes);

int shards_finish(shards *self);
void shards_close(shards *self);

#endif  // TOOLS_CLI_SHARDS_H
