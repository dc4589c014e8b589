#include "tools/cli/shards.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/messages.h"
#include "tools/cli/progress.h"

// The format's limit, and what an entry takes in a header besides its text.
enum { LONGEST_HEADER = 100000000, ENTRY_BYTES = 96, EXTENT_BYTES = 20 };

static bool make_room(shards *self) {
  const int64_t count = self->tensor_count;
  if ((count & (count - 1)) != 0) return true;
  nbk_safetensors_entry *tensors =
      realloc(self->tensors, (size_t)(2 * count + 1) * sizeof *tensors);
  if (tensors) self->tensors = tensors;
  bool *joined = realloc(self->joined, (size_t)(2 * count + 1) * sizeof *joined);
  if (joined) self->joined = joined;
  return tensors && joined;
}

int shards_add(shards *self, const nbk_safetensors_entry *like, const char *suffix, nbk_dtype dtype,
               bool joined) {
  nbk_safetensors_entry tensor = *like;
  const size_t shape_bytes = (size_t)like->rank * sizeof *like->shape;
  tensor.name_bytes += strlen(suffix);
  int64_t *shape = make_room(self) ? malloc(shape_bytes + tensor.name_bytes + 1) : NULL;
  if (!shape) return failure("out of memory");
  char *name = memcpy(shape + like->rank, like->name, like->name_bytes);
  memcpy(name + like->name_bytes, suffix, strlen(suffix) + 1);
  uint64_t count = 1;
  for (int32_t axis = 0; axis < like->rank; ++axis)
    count *= (uint64_t)(shape[axis] = like->shape[axis]);
  tensor.name = name;
  tensor.count = (int64_t)count;
  tensor.shape = shape;
  if (dtype != NBK_DTYPE_NONE) {
    tensor.type = nbk_safetensors_type(dtype);
    tensor.bytes = count * (uint64_t)nbk_dtype_bits(dtype) / 8;
  }
  self->joined[self->tensor_count] = joined;
  self->tensors[self->tensor_count++] = tensor;
  return 0;
}

int shards_set_metadata(shards *self, const nbk_safetensors_contents *contents,
                        bool for_transformers) {
  if (!contents->metadata && !for_transformers) return 0;
  self->metadata = calloc((size_t)contents->metadata_count + 1, sizeof *self->metadata);
  if (!self->metadata) return failure("out of memory");
  for (int64_t i = 0; contents->metadata && i < contents->metadata_count; ++i) {
    self->metadata[self->metadata_count++] = contents->metadata[i];
    for_transformers &= strcmp(contents->metadata[i].key, "format") != 0;
  }
  // Some versions of transformers refuse a file that does not name its framework.
  if (for_transformers)
    self->metadata[self->metadata_count++] = (nbk_safetensors_pair){.key = "format", .value = "pt"};
  return 0;
}

// At least what the text takes as a JSON string.
static uint64_t quoted_bytes(const char *text, uint64_t bytes) {
  uint64_t total = bytes + 2;
  for (uint64_t i = 0; i < bytes; ++i)
    total += (unsigned char)text[i] < ' ' ? 5 : text[i] == '"' || text[i] == '\\';
  return total;
}

static void divide(shards *self, uint64_t shard_bytes) {
  uint64_t empty_header = ENTRY_BYTES;
  for (const nbk_safetensors_pair *pair = self->metadata;
       pair < self->metadata + self->metadata_count; ++pair)
    empty_header +=
        quoted_bytes(pair->key, pair->key_bytes) + quoted_bytes(pair->value, pair->value_bytes) + 2;
  uint64_t header = empty_header;
  uint64_t data = 0;
  for (int64_t first = 0, end = 0; first < self->tensor_count; first = end) {
    uint64_t more_header = 0;
    uint64_t more_data = 0;
    do {
      const nbk_safetensors_entry *tensor = &self->tensors[end];
      more_header += quoted_bytes(tensor->name, tensor->name_bytes) + ENTRY_BYTES +
                     (uint64_t)tensor->rank * EXTENT_BYTES;
      more_data += tensor->bytes;
      ++end;
    } while (end < self->tensor_count && self->joined[end]);
    if (first > 0 && (data + more_data > shard_bytes || header + more_header > LONGEST_HEADER)) {
      self->firsts[self->count++] = first;
      header = empty_header;
      data = 0;
    }
    header += more_header;
    data += more_data;
  }
}

typedef struct shard_name {
  char text[80];
} shard_name;

static shard_name name_of(const shards *self, int64_t shard) {
  shard_name name = {"model.safetensors"};
  if (self->count > 1) {
    snprintf(name.text, sizeof name.text, "model-%05" PRId64 "-of-%05" PRId64 ".safetensors",
             shard + 1, self->count);
  }
  return name;
}

static int commit(shards *self) {
  nbk_safetensors_writer *writer = self->writer;
  self->writer = NULL;
  return writer ? output_checked(self->output, nbk_safetensors_commit(writer)) : 0;
}

static int start_next(shards *self) {
  TRY(commit(self));
  const output *to = self->output;
  const int64_t *range = &self->firsts[self->started];
  const nbk_safetensors_contents contents = {self->tensors ? self->tensors + range[0] : NULL,
                                             range[1] - range[0], self->metadata,
                                             self->metadata_count};
  const file_path path =
      to->is_folder ? path_in(to->staging.text, name_of(self, self->started).text) : to->staging;
  ++self->started;
  const nbk_status status = nbk_safetensors_create(&self->writer, path.text, &contents);
  const int result = output_checked(to, status);
  if (status == NBK_TOO_LARGE && !to->is_folder)
    notice("end OUT with / to write a folder of shards");
  return result;
}

int shards_start(shards *self, const output *to, uint64_t shard_bytes) {
  self->output = to;
  self->firsts = calloc((size_t)self->tensor_count + 2, sizeof *self->firsts);
  if (!self->firsts) return failure("out of memory");
  self->count = 1;
  if (to->is_folder) divide(self, shard_bytes);
  self->firsts[self->count] = self->tensor_count;
  return start_next(self);
}

int shards_append(shards *self, int64_t index, const void *data, uint64_t bytes) {
  if (output_interrupted()) return EXIT_FAILURE;
  while (index >= self->firsts[self->started]) TRY(start_next(self));
  const int64_t place = index - self->firsts[self->started - 1];
  return output_checked(self->output, nbk_safetensors_append(self->writer, place, data, bytes));
}

// With no indentation, because the index of a million tensors is large enough without.
static bool print_index(FILE *stream, const shards *self) {
  uint64_t total = 0;
  for (int64_t i = 0; i < self->tensor_count; ++i) total += self->tensors[i].bytes;
  fprintf(stream, "{\"metadata\":{\"total_size\":%" PRIu64 "},\"weight_map\":{", total);
  for (int64_t shard = 0; shard < self->count; ++shard) {
    const shard_name file = name_of(self, shard);
    for (int64_t i = self->firsts[shard]; i < self->firsts[shard + 1]; ++i) {
      json_t *name = json_stringn(self->tensors[i].name, self->tensors[i].name_bytes);
      if (!name) return false;
      fputs(i > 0 ? ",\n" : "\n", stream);
      json_dumpf(name, stream, JSON_ENCODE_ANY);
      json_decref(name);
      fprintf(stream, ":\"%s\"", file.text);
    }
  }
  fputs("\n}}\n", stream);
  return true;
}

int shards_finish(shards *self) {
  static const char index[] = "model.safetensors.index.json";
  while (self->started < self->count) TRY(start_next(self));
  TRY(commit(self));
  progress_end();
  if (self->count == 1) return 0;
  FILE *stream = output_start_file(self->output, index);
  if (!stream) return EXIT_FAILURE;
  const bool printed = print_index(stream, self);
  TRY(output_end_file(self->output, index, stream));
  return printed ? 0 : failure("out of memory");
}

void shards_close(shards *self) {
  nbk_safetensors_discard(self->writer);
  for (int64_t i = 0; i < self->tensor_count; ++i) free((void *)self->tensors[i].shape);
  free(self->tensors);
  free(self->joined);
  free(self->metadata);
  free(self->firsts);
}
