#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cpp/io/folder.h"
#include "cpp/io/safetensors_header.h"
#include "cpp/io/shards.h"
#include "cpp/tensor/check.h"

struct nbk_safetensors {
  nbk_path path;
  nbk_mapping first;    // The one file, or the index.
  nbk_mapping *shards;  // In the order of their addresses.
  int64_t shard_count;
  nbk_catalog catalog;
  nbk_safetensors_contents contents;
};

static nbk_status add_file(nbk_safetensors *self, const char *path, const nbk_mapping *file) {
  NBK_TRY(nbk_catalog_add_file(&self->catalog, path, file->data, file->bytes));
  nbk_evict(file, file->data, file->bytes);
  return NBK_OK;
}

static int by_address(const void *a, const void *b) {
  const uintptr_t first = (uintptr_t)((const nbk_mapping *)a)->data;
  const uintptr_t second = (uintptr_t)((const nbk_mapping *)b)->data;
  return (first > second) - (first < second);
}

// Some publishers number more shards than they write. Their index's total shows that none is lost.
static nbk_status check_none_missing(const nbk_safetensors *self, const nbk_index *index) {
  uint64_t bytes = 0;
  for (int64_t i = 0; i < self->catalog.tensors.count; ++i)
    bytes += self->catalog.tensors.items[i].entry.bytes;
  if (!index->missing.text[0] || (bytes > 0 && index->total_size == (double)bytes)) return NBK_OK;
  return NBK_BAD(index->missing.text, "this shard is missing, though the others' names count it");
}

static nbk_status add_shards(nbk_safetensors *self, nbk_index *index) {
  const char *first_path = self->path.text;
  if (nbk_is_index(first_path)) {
    NBK_TRY(nbk_read_index(index, first_path, &self->first));
    nbk_evict(&self->first, self->first.data, self->first.bytes);
  } else if (!nbk_records_add(&index->shards, first_path, strlen(first_path), 0)) {
    return NBK_NO_MEMORY(first_path);
  }
  NBK_TRY(nbk_complete_shards(index, first_path));
  self->shards = calloc((size_t)index->shards.count + 1, sizeof *self->shards);
  if (!self->shards) return NBK_NO_MEMORY(self->path.text);
  nbk_records *tensors = &self->catalog.tensors;
  for (int32_t shard = 0; shard < index->shards.count; ++shard) {
    const char *path = index->shards.items[shard].entry.name;
    const int64_t first = tensors->count;
    NBK_TRY(nbk_map(&self->shards[shard], path));
    ++self->shard_count;
    NBK_TRY(add_file(self, path, &self->shards[shard]));
    for (int64_t i = first; i < tensors->count; ++i) tensors->items[i].file = shard;
  }
  qsort(self->shards, (size_t)self->shard_count, sizeof *self->shards, by_address);
  NBK_TRY(nbk_apply_index(index, self->path.text, tensors));
  return check_none_missing(self, index);
}

static nbk_status publish(nbk_safetensors *self) {
  nbk_records *tensors = &self->catalog.tensors;
  nbk_records *metadata = &self->catalog.metadata;
  nbk_records_sort(tensors, 0, nbk_by_name);
  nbk_records_keep_last(metadata, 0);
  nbk_safetensors_entry *entries = calloc((size_t)tensors->count + 1, sizeof *entries);
  self->contents.tensors = entries;
  self->contents.tensor_count = tensors->count;
  if (!entries) return NBK_NO_MEMORY(self->path.text);
  for (int64_t i = 0; i < tensors->count; ++i) entries[i] = tensors->items[i].entry;
  if (!self->catalog.has_metadata) return NBK_OK;
  nbk_safetensors_pair *pairs = calloc((size_t)metadata->count + 1, sizeof *pairs);
  self->contents.metadata = pairs;
  self->contents.metadata_count = metadata->count;
  if (!pairs) return NBK_NO_MEMORY(self->path.text);
  for (int64_t i = 0; i < metadata->count; ++i) {
    const nbk_safetensors_entry *pair = &metadata->items[i].entry;
    pairs[i] = (nbk_safetensors_pair){pair->name, pair->name_bytes, pair->data, pair->bytes};
  }
  return NBK_OK;
}

static nbk_status load(nbk_safetensors *self, const char *path) {
  nbk_source source;
  NBK_TRY(nbk_find_source(&source, path));
  self->path = source.path;
  NBK_TRY(nbk_map(&self->first, self->path.text));
  if (source.is_shard_set || nbk_is_index(self->path.text)) {
    nbk_index index = {0};
    const nbk_status status = add_shards(self, &index);
    nbk_index_free(&index);
    NBK_TRY(status);
  } else {
    NBK_TRY(add_file(self, self->path.text, &self->first));
  }
  NBK_TRY(publish(self));
  return source.in_folder ? nbk_check_other_files(self, self->path.text) : NBK_OK;
}

const char *nbk_safetensors_path(const nbk_safetensors *checkpoint) {
  return checkpoint->path.text;
}

nbk_status nbk_safetensors_open(nbk_safetensors **out, const char *path) {
  NBK_REQUIRE_POINTER(__func__, out);
  *out = NULL;
  NBK_REQUIRE_POINTER(__func__, path);
  nbk_safetensors *self = calloc(1, sizeof *self);
  if (!self) return NBK_NO_MEMORY(path);
  const nbk_status status = load(self, path);
  if (status == NBK_OK) {
    *out = self;
  } else {
    nbk_safetensors_close(self);
  }
  return status;
}

void nbk_safetensors_close(nbk_safetensors *checkpoint) {
  if (!checkpoint) return;
  for (int64_t i = 0; i < checkpoint->shard_count; ++i) nbk_unmap(&checkpoint->shards[i]);
  nbk_unmap(&checkpoint->first);
  nbk_catalog_free(&checkpoint->catalog);
  free((void *)checkpoint->contents.tensors);
  free((void *)checkpoint->contents.metadata);
  free(checkpoint->shards);
  free(checkpoint);
}

const nbk_safetensors_contents *nbk_safetensors_list(const nbk_safetensors *checkpoint) {
  static const nbk_safetensors_contents nothing = {0};
  return checkpoint ? &checkpoint->contents : &nothing;
}

nbk_status nbk_safetensors_view(nbk_view *out, const nbk_safetensors *checkpoint,
                                const char *name) {
  NBK_REQUIRE_POINTER(__func__, out);
  NBK_REQUIRE_POINTER(__func__, checkpoint);
  NBK_REQUIRE_POINTER(__func__, name);
  const nbk_record *record = nbk_records_find(&checkpoint->catalog.tensors, name, strlen(name));
  if (!record) {
    return NBK_FAIL(NBK_INVALID, checkpoint->path.text, "there is no tensor \"%.200s\"", name);
  }
  const nbk_safetensors_entry *entry = &record->entry;
  const bool is_complex = strcmp(entry->type, "C64") == 0;
  const int32_t rank = entry->rank + is_complex;
  NBK_TRY(nbk_check_rank(checkpoint->path.text, name, rank));
  int64_t shape[NBK_MAX_RANK];
  for (int32_t axis = 0; axis < rank; ++axis)
    shape[axis] = axis < entry->rank ? entry->shape[axis] : 2;
  const nbk_dtype other = is_complex ? NBK_F32 : NBK_U8;
  return nbk_view_init(out, entry->data, entry->dtype ? entry->dtype : other, nbk_cpu(), rank,
                       shape, NULL);
}

static int place_in_mapping(const void *data, const void *item) {
  const nbk_mapping *mapping = item;
  if ((uintptr_t)data < (uintptr_t)mapping->data) return -1;
  return (uintptr_t)data - (uintptr_t)mapping->data >= mapping->bytes;
}

void nbk_safetensors_evict(const nbk_safetensors *checkpoint, const void *data, uint64_t bytes) {
  if (!checkpoint || !data) return;
  const nbk_mapping *file = checkpoint->shards
                                ? bsearch(data, checkpoint->shards, (size_t)checkpoint->shard_count,
                                          sizeof *file, place_in_mapping)
                                : &checkpoint->first;
  if (file) nbk_evict(file, data, bytes);
}

static bool is_file(const nbk_mapping *mapping, const struct stat *file) {
  return mapping->device == file->st_dev && mapping->inode == file->st_ino;
}

bool nbk_safetensors_has_file(const nbk_safetensors *checkpoint, const char *path) {
  struct stat file;
  if (!checkpoint || !path || stat(path, &file) != 0) return false;
  bool found = is_file(&checkpoint->first, &file);
  for (int64_t i = 0; i < checkpoint->shard_count; ++i)
    found |= is_file(&checkpoint->shards[i], &file);
  return found;
}
