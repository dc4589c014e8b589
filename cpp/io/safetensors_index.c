#include "cpp/io/safetensors_index.h"

#include <dirent.h>
#include <stdio.h>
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

// The first `folder_bytes` of `folder`, a slash if they need one, and `name`.
static nbk_status join(nbk_path *out, const char *folder, size_t folder_bytes, const char *name) {
  const bool slash = folder_bytes > 0 && folder[folder_bytes - 1] != '/';
  const int used = snprintf(out->text, sizeof out->text, "%.*s%s%s", (int)folder_bytes, folder,
                            slash ? "/" : "", name);
  if (used >= 0 && (size_t)used < sizeof out->text) return NBK_OK;
  return NBK_FAIL(NBK_TOO_LARGE, folder_bytes ? folder : name, "the path is over %d bytes long",
                  PATH_MAX - 1);
}

nbk_status nbk_path_beside(nbk_path *out, const char *file, const char *name) {
  const char *slash = strrchr(file, '/');
  return join(out, file, slash ? (size_t)(slash + 1 - file) : 0, name);
}

// Counts the folder's visible names with a suffix, and keeps the path of one.
static nbk_status count_files(nbk_path *one, const char *folder, const char *suffix, int *count) {
  DIR *listing = opendir(folder);
  if (!listing) return NBK_SYSTEM_FAILURE(folder, "list it");
  nbk_status status = NBK_OK;
  *count = 0;
  for (const struct dirent *item; status == NBK_OK && (item = readdir(listing));) {
    // macOS leaves a hidden "._" twin beside each file that it copies.
    if (item->d_name[0] == '.' || !nbk_ends_with(item->d_name, suffix)) continue;
    ++*count;
    status = join(one, folder, strlen(folder), item->d_name);
  }
  closedir(listing);
  return status;
}

// Whether it is named like model-00001-of-00003.safetensors, with a total above one.
static bool is_one_shard_of_several(const char *path) {
  const char *total = strrchr(path, '-');
  return total && total - path >= 3 && strncmp(total - 3, "-of", 3) == 0 &&
         strspn(total + 1, "0123456789") == 5 && strcmp(total + 6, ".safetensors") == 0 &&
         strcmp(total, "-00001.safetensors") != 0;
}

nbk_status nbk_find_checkpoint(nbk_path *out, const char *path) {
  struct stat about;
  if (stat(path, &about) != 0 || !S_ISDIR(about.st_mode)) return join(out, "", 0, path);
  // The usual names first, in the order that transformers tries them.
  static const char *const usual[] = {"model.safetensors", "model.safetensors.index.json"};
  for (size_t i = 0; i < sizeof usual / sizeof *usual; ++i) {
    NBK_TRY(join(out, path, strlen(path), usual[i]));
    if (lstat(out->text, &about) == 0) return NBK_OK;
  }
  int count;
  NBK_TRY(count_files(out, path, ".safetensors.index.json", &count));
  if (count > 1) return NBK_BAD(path, "the folder has %d indexes; name the one to read", count);
  if (count == 1) return NBK_OK;
  NBK_TRY(count_files(out, path, ".safetensors", &count));
  if (count == 0) return NBK_BAD(path, "the folder has no .safetensors file");
  if (count == 1 && !is_one_shard_of_several(out->text)) return NBK_OK;
  return NBK_BAD(path,
                 "the folder has %s but no model.safetensors.index.json; add the index, or name "
                 "one file",
                 count == 1 ? "one shard of several" : "several .safetensors files");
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

static nbk_status read_member(void *context, nbk_json *json, const json_t *key) {
  index_reader *reader = context;
  if (!nbk_json_is(key, "weight_map") || nbk_json_peek(json) != '{') return nbk_json_skip(json);
  reader->has_map = true;
  return nbk_json_object(json, read_placement, reader);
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
  nbk_records_keep_last(&index->tensors, 0);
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
      return NBK_BAD(path, "\"%.200s\" is in both %s and %s, and the index does not choose",
                     record->entry.name, shard_path(index, record - 1), shard_path(index, record));
    }
  }
  nbk_records_keep_last(tensors, 0);
  return NBK_OK;
}
