#include "cpp/io/shards.h"

#include <ctype.h>
#include <dirent.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct shard_name {
  int stem_bytes;  // Up to its number.
  int digits;
  long number;
  long total;
  const char *tail;  // "-of-00003.safetensors"
} shard_name;

// Numbers have any width: publishers write -1-of-61 and -00001-of-000163.
static bool parse_name(shard_name *out, const char *path) {
  const char *total = strrchr(path, '-');
  if (!total || total - path < 4 || strncmp(total - 3, "-of", 3) != 0) return false;
  const char *number = total - 3;
  while (number > path && isdigit((unsigned char)number[-1])) --number;
  char *end;
  *out = (shard_name){(int)(number - path), (int)(total - 3 - number), strtol(number, NULL, 10),
                      strtol(total + 1, &end, 10), total - 3};
  return out->digits > 0 && out->total > 0 && strcmp(end, ".safetensors") == 0;
}

bool nbk_is_shard(const char *path) { return parse_name(&(shard_name){0}, path); }

bool nbk_same_shard_set(const char *a, const char *b) {
  shard_name first;
  shard_name second;
  return parse_name(&first, a) && parse_name(&second, b) && first.stem_bytes == second.stem_bytes &&
         strncmp(a, b, (size_t)first.stem_bytes) == 0 && strcmp(first.tail, second.tail) == 0;
}

nbk_status nbk_list_weight_files(nbk_records *paths, const char *file) {
  nbk_path path;
  NBK_TRY(nbk_path_beside(&path, file, "."));
  DIR *listing = opendir(path.text);
  if (!listing) return NBK_SYSTEM_FAILURE(path.text, "list it");
  nbk_status status = NBK_OK;
  for (const struct dirent *item; status == NBK_OK && (item = readdir(listing));) {
    const char *name = item->d_name;
    // macOS leaves a hidden "._" twin beside each file that it copies.
    if (name[0] == '.') continue;
    if (!nbk_ends_with(name, ".safetensors") && !nbk_ends_with(name, NBK_INDEX_SUFFIX)) continue;
    status = nbk_path_beside(&path, file, name);
    if (status == NBK_OK && !nbk_records_add(paths, path.text, strlen(path.text), 0))
      status = NBK_NO_MEMORY(file);
  }
  closedir(listing);
  nbk_records_sort(paths, 0, nbk_by_name);
  return status;
}

// What a set's paths have in common.
static nbk_path set_key(const char *path, const shard_name *name) {
  nbk_path key;
  snprintf(key.text, sizeof key.text, "%.*s%s", name->stem_bytes, path, name->tail);
  return key;
}

// `sets` maps each set's key to an object whose keys are its paths.
static bool add_to_set(json_t *sets, const char *path, const shard_name *name) {
  const nbk_path key = set_key(path, name);
  if (!json_object_get(sets, key.text)) json_object_set_new_nocheck(sets, key.text, json_object());
  return json_object_set_new_nocheck(json_object_get(sets, key.text), path, json_null()) == 0;
}

// A set counts from 1 to its total. One that counts from 0 may end anywhere, as MiniMax's 0 to 124
// "of 130" does, but only an index can tell that it is whole.
static void find_missing(nbk_path *missing, json_t *set, bool has_index) {
  const char *first = json_object_iter_key(json_object_iter(set));
  shard_name name;
  bool from_0 = false;
  long highest = 0;
  for (void *at = json_object_iter(set); at; at = json_object_iter_next(set, at)) {
    if (!parse_name(&name, json_object_iter_key(at))) return;
    from_0 |= name.number == 0;
    if (name.number > highest) highest = name.number;
  }
  if (!parse_name(&name, first)) return;
  long last = from_0 && has_index ? highest : name.total;
  if (json_object_size(set) >= (size_t)last + from_0) return;
  const int width = first[name.stem_bytes] == '0' ? name.digits : 1;
  do {
    snprintf(missing->text, sizeof missing->text, "%.*s%0*ld%s", name.stem_bytes, first, width,
             last--, name.tail);
  } while (json_object_get(set, missing->text));
}

static nbk_status complete(nbk_index *index, json_t *sets, nbk_records *files, const char *path) {
  shard_name name;
  for (int64_t i = 0; i < index->shards.count; ++i) {
    const char *shard = index->shards.items[i].entry.name;
    if (parse_name(&name, shard) && !add_to_set(sets, shard, &name)) return NBK_NO_MEMORY(path);
  }
  if (json_object_size(sets) > 0) NBK_TRY(nbk_list_weight_files(files, path));
  for (int64_t i = 0; i < files->count; ++i) {
    const char *file = files->items[i].entry.name;
    const json_t *set =
        parse_name(&name, file) ? json_object_get(sets, set_key(file, &name).text) : NULL;
    if (!set || json_object_get(set, file)) continue;
    if (!add_to_set(sets, file, &name) || !nbk_records_add(&index->shards, file, strlen(file), 0))
      return NBK_NO_MEMORY(path);
  }
  for (void *at = json_object_iter(sets); at; at = json_object_iter_next(sets, at))
    find_missing(&index->missing, json_object_iter_value(at), nbk_is_index(path));
  return NBK_OK;
}

nbk_status nbk_complete_shards(nbk_index *index, const char *path) {
  json_t *sets = json_object();
  nbk_records files = {0};
  const nbk_status status = sets ? complete(index, sets, &files, path) : NBK_NO_MEMORY(path);
  nbk_records_free(&files);
  json_decref(sets);
  return status;
}
