#include "cpp/io/folder.h"

#include <ctype.h>
#include <string.h>
#include <sys/stat.h>

#include "cpp/io/codes.h"
#include "cpp/io/config.h"
#include "cpp/io/shards.h"

static const char *path_at(const nbk_records *paths, int64_t index) {
  return paths->items[index].entry.name;
}

static bool name_starts_with(const char *path, const char *start) {
  return strncmp(nbk_file_name(path), start, strlen(start)) == 0;
}

// PEFT's adapter_model.safetensors and MLX's adapters.safetensors hold changes to a model.
static bool is_adapter(const char *path) { return name_starts_with(path, "adapter"); }

// model.fp32-00001-of-00002.safetensors is of a variant, which transformers reads only if asked.
static bool is_variant(const char *path) {
  return name_starts_with(path, "model.") && !name_starts_with(path, "model.safetensors");
}

static const char *find_file(const nbk_records *files, const char *name) {
  for (int64_t i = 0; i < files->count; ++i) {
    if (strcmp(nbk_file_name(path_at(files, i)), name) == 0) return path_at(files, i);
  }
  return NULL;
}

// An index that cannot be read lists nothing. The caller frees `index`.
static void try_index(nbk_index *index, const char *path) {
  nbk_mapping file;
  *index = (nbk_index){0};
  if (nbk_map(&file, path) != NBK_OK) return;
  if (nbk_read_index(index, path, &file) != NBK_OK) nbk_index_free(index);
  nbk_unmap(&file);
}

// transformers reads model.safetensors and vLLM the shards, so one may be stale unnoticed. An index
// whose shards are all gone is only a leftover.
static nbk_status choose_file_or_shards(const char **chosen, const nbk_records *files,
                                        const char *folder) {
  const char *single = *chosen = find_file(files, "model.safetensors");
  if (!single) return NBK_OK;
  const char *index_path = find_file(files, "model" NBK_INDEX_SUFFIX);
  nbk_index index = {0};
  if (index_path) try_index(&index, index_path);
  const char *shard = NULL;
  for (int64_t i = 0; i < index.shards.count; ++i) {
    const char *listed = path_at(&index.shards, i);
    const nbk_record *found = nbk_records_find(files, listed, strlen(listed));
    if (found) shard = found->entry.name;
    if (shard == single) *chosen = index_path;
  }
  nbk_index_free(&index);
  if (*chosen != single) return NBK_OK;
  for (int64_t i = 0; !shard && i < files->count; ++i) {
    const char *file = path_at(files, i);
    if (name_starts_with(file, "model") && !is_variant(file) && nbk_is_shard(file)) shard = file;
  }
  if (!shard) return NBK_OK;
  return NBK_BAD(folder,
                 "the folder has both model.safetensors and shards such as %s; remove the stale "
                 "ones, or name the file or the index to read",
                 nbk_file_name(shard));
}

// Leaves *chosen NULL if no file with that start and end is there. A set of shards counts once.
static nbk_status choose_only(const char **chosen, const nbk_records *files, const char *folder,
                              const char *start, const char *end) {
  for (int64_t i = 0; i < files->count; ++i) {
    const char *file = path_at(files, i);
    if (is_adapter(file) || !name_starts_with(file, start) || !nbk_ends_with(file, end)) continue;
    if (start[0] && !nbk_is_shard(file)) continue;
    if (!*chosen) *chosen = file;
    if (*chosen == file || nbk_same_shard_set(*chosen, file)) continue;
    return NBK_BAD(folder,
                   "the folder has several %s files, such as %s and %s; name the one to read", end,
                   nbk_file_name(*chosen), nbk_file_name(file));
  }
  return NBK_OK;
}

// A config that cannot be read is reported by whoever needs it.
static nbk_status find_in_config(const char **chosen, const nbk_records *files,
                                 const char *config) {
  json_t *root;
  if (nbk_config_read_optional(&root, config) != NBK_OK) return NBK_OK;
  const json_t *name = nbk_config_get(root, "transformers_weights");
  if (json_is_string(name)) *chosen = find_file(files, json_string_value(name));
  nbk_status status = NBK_OK;
  if (name && !*chosen) {
    status = NBK_BAD(config, "transformers_weights is %s, which is no safetensors file beside it",
                     nbk_config_quote(name).text);
  }
  json_decref(root);
  return status;
}

static nbk_status choose(nbk_source *out, nbk_records *files, const char *folder) {
  nbk_path config;
  NBK_TRY(nbk_path_in(&config, folder, "config.json"));
  NBK_TRY(nbk_list_weight_files(files, config.text));
  const char *chosen = NULL;
  if (files->count > 1) NBK_TRY(find_in_config(&chosen, files, config.text));
  if (!chosen) NBK_TRY(choose_file_or_shards(&chosen, files, folder));
  if (!chosen) chosen = find_file(files, "model" NBK_INDEX_SUFFIX);
  if (!chosen) NBK_TRY(choose_only(&chosen, files, folder, "", NBK_INDEX_SUFFIX));
  if (!chosen) NBK_TRY(choose_only(&chosen, files, folder, "model", ".safetensors"));
  if (!chosen) NBK_TRY(choose_only(&chosen, files, folder, "", ".safetensors"));
  if (!chosen && files->count > 0) {
    return NBK_BAD(folder,
                   "the folder has no model, only the adapter %s; name that file to read it",
                   nbk_file_name(path_at(files, 0)));
  }
  if (!chosen) return NBK_BAD(folder, "the folder has no .safetensors file");
  out->is_shard_set = nbk_is_shard(chosen);
  return nbk_path_in(&out->path, "", chosen);
}

nbk_status nbk_find_source(nbk_source *out, const char *path) {
  struct stat about;
  out->is_shard_set = false;
  out->in_folder = stat(path, &about) == 0 && S_ISDIR(about.st_mode);
  if (!out->in_folder) return nbk_path_in(&out->path, "", path);
  nbk_records files = {0};
  const nbk_status status = choose(out, &files, path);
  nbk_records_free(&files);
  return status;
}

// The first tensor whose name is not below the first `bytes` of `name`, or NULL.
static const nbk_safetensors_entry *first_from(const nbk_safetensors_contents *all,
                                               const char *name, size_t bytes) {
  int64_t low = 0;
  for (int64_t high = all->tensor_count; low < high;) {
    const int64_t middle = low + (high - low) / 2;
    if (strncmp(all->tensors[middle].name, name, bytes) < 0) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low < all->tensor_count ? &all->tensors[low] : NULL;
}

static bool has_start(const nbk_safetensors_contents *all, const char *name, size_t bytes) {
  const nbk_safetensors_entry *found = first_from(all, name, bytes);
  return found && strncmp(found->name, name, bytes) == 0;
}

// Whether the model has this weight in quantized form, under a name such as <layer>.qweight.
static bool has_codes_for(const nbk_safetensors_contents *model, const char *name) {
  enum { MOST_PARTS = 8 };
  const size_t bytes = strlen(name) - (nbk_ends_with(name, ".weight") ? strlen(".weight") : 0);
  const nbk_safetensors_entry *part = first_from(model, name, bytes);
  for (int i = 0; part && i < MOST_PARTS && part + i < model->tensors + model->tensor_count; ++i) {
    if (strncmp(part[i].name, name, bytes) != 0) break;
    if (strchr("._", part[i].name[bytes]) && nbk_can_be_codes(part[i].dtype)) return true;
  }
  return false;
}

// A tensor that shows the other file to go on where the model stops. A file that shares a name with
// the model is another copy of it, and one with no top-level module in common is another network.
static const char *find_continuation(const nbk_safetensors_contents *model,
                                     const nbk_safetensors_contents *other, bool named_alike) {
  const char *found = NULL;
  for (int64_t i = 0; i < other->tensor_count; ++i) {
    const char *name = other->tensors[i].name;
    if (has_start(model, name, strlen(name) + 1)) return NULL;
    const bool belongs = named_alike || has_start(model, name, strcspn(name, ".") + 1) ||
                         strcmp(name, "lm_head.weight") == 0;
    if (!found && belongs && !has_codes_for(model, name)) found = name;
  }
  return found;
}

static bool differ_only_in_digits(const char *a, const char *b) {
  for (;; ++a, ++b) {
    while (isdigit((unsigned char)*a)) ++a;
    while (isdigit((unsigned char)*b)) ++b;
    if (*a != *b || !*a) return *a == *b;
  }
}

static nbk_status check_other_file(const nbk_safetensors *checkpoint, const char *file,
                                   const char *used) {
  nbk_safetensors *other;
  // A partial download leaves Git LFS pointers for the files that nobody wanted.
  if (nbk_safetensors_open(&other, file) != NBK_OK) return NBK_OK;
  const bool named_alike = differ_only_in_digits(file, used) ||
                           (name_starts_with(file, "model") && name_starts_with(used, "model"));
  const char *tensor =
      find_continuation(nbk_safetensors_list(checkpoint), nbk_safetensors_list(other), named_alike);
  nbk_status status = NBK_OK;
  if (tensor) {
    status = NBK_BAD(file,
                     "it has tensors that the model lacks, such as \"%.200s\", but no index lists "
                     "it; list it in model" NBK_INDEX_SUFFIX ", or move it out of the folder",
                     tensor);
  }
  nbk_safetensors_close(other);
  return status;
}

nbk_status nbk_check_other_files(const nbk_safetensors *checkpoint, const char *path) {
  nbk_records files = {0};
  nbk_status status = nbk_list_weight_files(&files, path);
  const char *used = "";
  for (int64_t i = 0; i < files.count; ++i) {
    const char *file = path_at(&files, i);
    files.items[i].file = nbk_safetensors_has_file(checkpoint, file);
    if (files.items[i].file && !nbk_is_index(file)) used = file;
  }
  for (int64_t i = 0; status == NBK_OK && i < files.count; ++i) {
    const char *file = path_at(&files, i);
    // Mistral's own layout has the same weights under other names.
    if (files.items[i].file || nbk_is_index(file) || is_adapter(file) || is_variant(file) ||
        name_starts_with(file, "consolidated")) {
      continue;
    }
    status = check_other_file(checkpoint, file, used);
  }
  nbk_records_free(&files);
  return status;
}

static bool add_path(nbk_records *paths, const char *path) {
  return nbk_records_add(paths, path, strlen(path), 0) != NULL;
}

static bool add_index_if_it_lists(nbk_records *paths, const char *path, const char *file) {
  nbk_index index;
  try_index(&index, path);
  bool lists = false;
  for (int64_t i = 0; i < index.shards.count; ++i) {
    const char *shard = path_at(&index.shards, i);
    lists |= nbk_same_file(shard, file) || nbk_same_shard_set(shard, file);
  }
  bool added = !lists || add_path(paths, path);
  for (int64_t i = 0; lists && i < index.shards.count; ++i)
    added &= add_path(paths, path_at(&index.shards, i));
  nbk_index_free(&index);
  return added;
}

nbk_status nbk_list_related_files(nbk_records *paths, const char *file) {
  nbk_records files = {0};
  bool added = true;
  // A file can be read from a folder that may not be listed.
  const bool listed = nbk_list_weight_files(&files, file) == NBK_OK;
  for (int64_t i = 0; listed && i < files.count; ++i) {
    const char *other = path_at(&files, i);
    if (nbk_is_index(other)) added &= add_index_if_it_lists(paths, other, file);
    if (nbk_same_shard_set(other, file)) added &= add_path(paths, other);
  }
  nbk_records_free(&files);
  nbk_records_keep_last(paths, 0);
  return added ? NBK_OK : NBK_NO_MEMORY(file);
}
