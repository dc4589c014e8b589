#include "cpp/io/safetensors_index.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cpp/io/json.h"

// About eight million tensors.
enum { LONGEST_INDEX = 1 << 30 };

bool nbk_ends_with(const char *text, const char *suffix) {
  return strlen(text) >= strlen(suffix) &&
         strcmp(text + strlen(text) - strlen(suffix), suffix) == 0;
}

bool nbk_is_index(const char *path) { return nbk_ends_with(path, ".json"); }

const char *nbk_file_name(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? slash + 1 : path;
}

bool nbk_same_file(const char *a, const char *b) {
  struct stat first;
  struct stat second;
  return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
         first.st_ino == second.st_ino;
}

// The first `folder_bytes` of `folder`, a slash if they need one, and `name`.
static nbk_status join(nbk_path *out, const char *folder, size_t folder_bytes, const char *name) {
  const bool slash = folder_bytes > 0 && folder[folder_bytes - 1] != '/';
  const int used = snprintf(out->text, sizeof out->text, "%.*s%s%s", (int)folder_bytes, folder,
                            slash ? "/" : "", name);
  if (used >= 0 && (size_t)used < sizeof out->text) return NBK_OK;
  return NBK_FAIL(NBK_TOO_LARGE, folder_bytes ? folder : name, "the path is over %d bytes long",
                  PATH_MAX - 1);
}

nbk_status nbk_path_in(nbk_path *out, const char *folder, const char *name) {
  return join(out, folder, strlen(folder), name);
}

nbk_status nbk_path_beside(nbk_path *out, const char *file, const char *name) {
  return join(out, file, (size_t)(nbk_file_name(file) - file), name);
}

void nbk_index_free(nbk_index *index) {
  nbk_records_free(&index->shards);
  nbk_records_free(&index->tensors);
}

typedef struct index_reader {
  nbk_index *index;
  json_t *shard_numbers;
  bool has_map;
} index_reader;

// An index from elsewhere must not make us read outside its own folder.
static bool stays_inside(const char *name) {
  return name[0] != '/' && strncmp(name, "../", 3) != 0 && !strstr(name, "/../");
}

static nbk_status add_shard(index_reader *reader, const char *path, const char *name) {
  nbk_path shard;
  NBK_TRY(nbk_path_beside(&shard, path, name));
  nbk_records *shards = &reader->index->shards;
  if (json_object_set_new(reader->shard_numbers, name, json_integer(shards->count)) != 0 ||
      !nbk_records_add(shards, shard.text, strlen(shard.text), 0)) {
    return NBK_NO_MEMORY(path);
  }
  return NBK_OK;
}

static nbk_status add_placement(index_reader *reader, const char *path, const json_t *key,
                                const json_t *value) {
  const char *tensor = json_string_value(key);
  const char *shard = json_string_value(value);
  if (!shard || !shard[0] || !nbk_json_is(value, shard)) {
    return NBK_BAD(path, "weight_map gives no file name for \"%.200s\"", tensor);
  }
  if (!stays_inside(shard)) {
    return NBK_BAD(path, "weight_map puts \"%.200s\" in %.200s, outside the folder", tensor, shard);
  }
  while (strncmp(shard, "./", 2) == 0) shard += 2;
  if (!json_object_get(reader->shard_numbers, shard)) NBK_TRY(add_shard(reader, path, shard));
  nbk_record *record = nbk_records_add(&reader->index->tensors, tensor, json_string_length(key), 0);
  if (!record) return NBK_NO_MEMORY(path);
  record->file = (int32_t)json_integer_value(json_object_get(reader->shard_numbers, shard));
  return NBK_OK;
}

static nbk_status read_placement(void *reader, nbk_json *json, const json_t *key) {
  json_t *value;
  NBK_TRY(nbk_json_value(json, &value));
  const nbk_status status = add_placement(reader, json->path, key, value);
  json_decref(value);
  return status;
}

static nbk_status read_metadata(void *context, nbk_json *json, const json_t *key) {
  nbk_index *index = context;
  const size_t start = json->at;
  json_t *value = NULL;
  if (nbk_json_is(key, "total_size") && nbk_json_value(json, &value) == NBK_OK)
    index->total_size = json_number_value(value);
  json_decref(value);
  json->at = start;
  return nbk_json_skip(json);
}

static nbk_status read_member(void *context, nbk_json *json, const json_t *key) {
  index_reader *reader = context;
  const bool is_object = nbk_json_peek(json) == '{';
  if (is_object && nbk_json_is(key, "metadata"))
    return nbk_json_object(json, read_metadata, reader->index);
  if (!nbk_json_is(key, "weight_map")) return nbk_json_skip(json);
  // As in Python, a repeated key replaces what it held.
  nbk_records_free(&reader->index->tensors);
  reader->has_map = is_object;
  return is_object ? nbk_json_object(json, read_placement, reader) : nbk_json_skip(json);
}

// Leaves out the shards that only replaced entries named.
static void drop_unused_shards(nbk_index *index) {
  nbk_record *shards = index->shards.items;
  nbk_record *tensors = index->tensors.items;
  for (int64_t i = 0; i < index->shards.count; ++i) shards[i].file = -1;
  for (int64_t i = 0; i < index->tensors.count; ++i) shards[tensors[i].file].file = 0;
  int32_t kept = 0;
  for (int64_t i = 0; i < index->shards.count; ++i) {
    if (shards[i].file == 0) shards[i].file = kept++;
  }
  for (int64_t i = 0; i < index->tensors.count; ++i) tensors[i].file = shards[tensors[i].file].file;
  for (int64_t i = 0; i < index->shards.count; ++i) {
    if (shards[i].file < 0) {
      free(shards[i].owned);
    } else {
      shards[shards[i].file] = shards[i];
    }
  }
  index->shards.count = kept;
}

nbk_status nbk_read_index(nbk_index *index, const char *path, const nbk_mapping *file) {
  nbk_json json;
  NBK_TRY(nbk_json_start(&json, path, "index", file, LONGEST_INDEX));
  index_reader reader = {index, json_object(), false};
  if (!reader.shard_numbers) return NBK_NO_MEMORY(path);
  const nbk_status status = nbk_json_document(&json, read_member, &reader);
  json_decref(reader.shard_numbers);
  NBK_TRY(status);
  if (!reader.has_map)
    return NBK_BAD(path, "there is no weight_map object, so this is not an index");
  if (index->tensors.count == 0) return NBK_BAD(path, "weight_map is empty");
  nbk_records_keep_last(&index->tensors, 0);
  drop_unused_shards(index);
  return NBK_OK;
}

static const char *shard_path(const nbk_index *index, const nbk_record *record) {
  return index->shards.items[record->file].entry.name;
}

nbk_status nbk_apply_index(const nbk_index *index, const char *path, nbk_records *tensors) {
  nbk_records_sort(tensors, 0, nbk_by_name);
  for (int64_t i = 0; i < index->tensors.count; ++i) {
    const nbk_record *listed = &index->tensors.items[i];
    nbk_record *found = nbk_records_find(tensors, listed->entry.name, listed->entry.name_bytes);
    while (found && found->file != listed->file) {
      const bool more =
          found + 1 < tensors->items + tensors->count && nbk_same_name(found + 1, listed);
      found = more ? found + 1 : NULL;
    }
    if (!found) {
      return NBK_BAD(path, "the index puts \"%.200s\" in %s, which does not have it",
                     listed->entry.name, shard_path(index, listed));
    }
    // Counted as added last, it is the one that stays if other shards have that name too.
    found->order = tensors->added++;
  }
  for (int64_t i = 1; i < tensors->count; ++i) {
    const nbk_record *record = &tensors->items[i];
    if (nbk_same_name(record - 1, record) &&
        !nbk_records_find(&index->tensors, record->entry.name, record->entry.name_bytes)) {
      return NBK_BAD(path, "\"%.200s\" is in both %s and %s, and no index chooses",
                     record->entry.name, shard_path(index, record - 1), shard_path(index, record));
    }
  }
  nbk_records_keep_last(tensors, 0);
  return NBK_OK;
}
