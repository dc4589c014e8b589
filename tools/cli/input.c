#include "tools/cli/input.h"

#include <dirent.h>
#include <errno.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/messages.h"

static const char shard_pattern[] = "*-[0-9]*-of-[0-9]*.*";

bool is_usual_weights_name(const char *name) {
  static const char *const usual[] = {"model.safetensors", "model.safetensors.index.json",
                                      "model-[0-9]*-of-[0-9]*.safetensors", NULL};
  return matches_any(name, usual);
}

bool is_quantization_config_name(const char *name) { return matches(name, "*quant*_config.json"); }

// Anything else is kept, because a file that is copied in vain costs only space.
static bool is_another_format(const char *name, bool at_top) {
  static const char *const exports[] = {"*.gguf", "*.onnx*", "*.tflite", "*.mlmodel", NULL};
  static const char *const loaded_instead[] = {
      "pytorch_model*.bin*", "tf_model*.h5*",       "flax_model*.msgpack*",
      "rust_model.ot",       "model.*.safetensors", "model.safetensors.index.*.json",
      "model.ckpt*",         "consolidated*",       NULL};
  return matches_any(name, exports) ||
         (at_top && (is_usual_weights_name(name) || matches_any(name, loaded_instead)));
}

// Publishers keep their own format in "original". A trainer's checkpoint, or an earlier output, has
// a config of the same kind of model.
static bool is_another_version(const input *self, const FTSENT *folder) {
  json_t *config;
  if (strcmp(folder->fts_name, "original") == 0) return true;
  if (nbk_config_read_optional(&config, path_in(folder->fts_path, "config.json").text) != NBK_OK)
    return false;
  const bool same =
      json_equal(nbk_config_get(config, "model_type"), nbk_config_get(self->config, "model_type"));
  json_decref(config);
  return same;
}

// The tensors of a safetensors file, or NULL if it is none.
static nbk_model *open_stored(const char *path) {
  const nbk_model_options options = {sizeof options, NBK_MODEL_AS_STORED};
  nbk_model *model;
  return nbk_model_open_with(&model, path, &options) == NBK_OK ? model : NULL;
}

// Such as an earlier conversion. Some engines load every safetensors file of a folder.
static bool repeats_the_model(const input *self, const char *path) {
  nbk_model *other = self->is_whole && matches(path, "*.safetensors") ? open_stored(path) : NULL;
  const nbk_safetensors_contents *contents = nbk_model_list(other);
  int64_t shared = 0;
  for (int64_t i = 0; i < contents->tensor_count; ++i)
    shared += nbk_model_find(self->model, contents->tensors[i].name) >= 0;
  const bool repeats = 2 * shared > contents->tensor_count;
  nbk_model_close(other);
  return repeats;
}

static file_role role_of(const input *self, const FTSENT *entry, const struct stat *target) {
  const char *name = entry->fts_name;
  const bool at_top = entry->fts_level == 1;
  if (name[0] == '.') return FILE_HIDDEN;
  if (entry->fts_info == FTS_D)
    return is_another_version(self, entry) ? FILE_OTHER_WEIGHTS : FILE_SUBFOLDER;
  if (target && !S_ISREG(target->st_mode)) return FILE_SPECIAL;
  // params.json is Mistral's config.json.
  if (at_top && (strcmp(name, "config.json") == 0 || strcmp(name, "params.json") == 0))
    return FILE_CONFIG;
  if (at_top && is_quantization_config_name(name)) return FILE_QUANTIZATION_CONFIG;
  if (nbk_model_has_file(self->model, entry->fts_path)) {
    const bool is_config = matches(name, "*.json") && !matches(name, "*index*.json") &&
                           !is_same_file(entry->fts_path, self->path);
    return is_config ? FILE_QUANTIZATION_CONFIG : FILE_WEIGHTS;
  }
  const bool is_copy =
      is_another_format(name, at_top) || (at_top && repeats_the_model(self, entry->fts_path));
  return is_copy ? FILE_OTHER_WEIGHTS : FILE_SIDE;
}

static int add_file(input *self, FTS *walk, FTSENT *entry) {
  const int64_t count = self->file_count;
  if ((count & (count - 1)) == 0) {
    input_file *files = realloc(self->files, (size_t)(2 * count + 1) * sizeof *files);
    if (!files) return failure("out of memory");
    self->files = files;
  }
  struct stat about = {0};
  const bool found = stat(entry->fts_path, &about) == 0;
  if (!found) (void)lstat(entry->fts_path, &about);
  const char *name = entry->fts_path + strlen(self->folder.text);
  const input_file file = {strdup(name + (*name == '/')),
                           role_of(self, entry, found ? &about : NULL), about.st_dev, about.st_ino};
  if (!file.name) return failure("out of memory");
  self->files[self->file_count++] = file;
  if (file.role != FILE_SUBFOLDER || !self->is_whole) fts_set(walk, entry, FTS_SKIP);
  return 0;
}

static int by_name(const FTSENT **a, const FTSENT **b) {
  return strcmp((*a)->fts_name, (*b)->fts_name);
}

static int describes_a_model(const struct dirent *entry) {
  static const char *const names[] = {"config.json", "params.json", "*.index.json", NULL};
  return matches_any(entry->d_name, names);
}

static bool is_in_a_model_folder(const input *self) {
  struct dirent **found = NULL;
  const int count = scandir(self->folder.text, &found, describes_a_model, NULL);
  for (int i = 0; i < count; ++i) free(found[i]);
  free((void *)found);
  return count > 0 || matches(file_name(self->path), shard_pattern);
}

static int list_files(input *self) {
  if (!self->is_whole && !is_in_a_model_folder(self)) return 0;
  FTS *walk = fts_open((char *[]){self->folder.text, NULL},
                       FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, by_name);
  if (!walk) return system_failure(self->folder.text, "list it");
  int status = 0;
  for (FTSENT *entry; status == 0 && (entry = fts_read(walk));) {
    if (entry->fts_info == FTS_DNR && entry->fts_level == 0) {
      errno = entry->fts_errno;
      status = system_failure(entry->fts_path, "list it");
    } else if (entry->fts_level > 0 && entry->fts_info != FTS_DP) {
      // A subfolder that cannot be listed comes a second time, and is then noted as left out.
      status = add_file(self, walk, entry);
    }
  }
  fts_close(walk);
  return status;
}

static void free_files(input *self) {
  for (int64_t i = 0; i < self->file_count; ++i) free(self->files[i].name);
  free(self->files);
}

int input_start(input *self, const char *path, bool read_config) {
  const bool folder = is_folder(path);
  *self = (input){.path = path,
                  .is_whole = folder || matches(path, "*.json"),
                  .folder = folder ? path_of(path) : parent_of(path)};
  while (matches(self->folder.text, "?*/")) *strrchr(self->folder.text, '/') = '\0';
  if (!self->is_whole || !read_config) return 0;
  return checked(
      nbk_config_read_optional(&self->config, path_in(self->folder.text, "config.json").text));
}

int input_open(input *self, bool as_stored) {
  const nbk_model_options options = {sizeof options,
                                     as_stored ? NBK_MODEL_AS_STORED : NBK_MODEL_ACTIVATION_SCALES};
  TRY(checked(nbk_model_open_with(&self->model, self->path, &options)));
  self->contents = nbk_model_list(self->model);
  return list_files(self);
}

void input_close(input *self) {
  free_files(self);
  json_decref(self->config);
  nbk_model_close(self->model);
}

bool input_is_one_shard(const input *self) {
  const char *name = file_name(self->path);
  return !self->is_whole && matches(name, shard_pattern) && matches(name, "*.safetensors") &&
         !matches(name, "*-of-00001.*");
}

const input_file *input_find_file(const input *self, const char *path) {
  struct stat about;
  if (stat(path, &about) != 0 && lstat(path, &about) != 0) return NULL;
  for (const input_file *file = self->files; file < self->files + self->file_count; ++file) {
    if (file->device == about.st_dev && file->inode == about.st_ino) return file;
  }
  return NULL;
}

// Another shard, or an adapter, has other tensors than an earlier conversion of this input.
static bool may_be_an_earlier_output(const input_file *file, const char *path, const char *tensor) {
  const char *name = file_name(file->name);
  if (file->role != FILE_SIDE && file->role != FILE_OTHER_WEIGHTS && file->role != FILE_HIDDEN)
    return false;
  if (is_usual_weights_name(name) || matches(name, shard_pattern) || matches(name, "*.json"))
    return false;
  nbk_model *earlier = open_stored(path);
  if (!earlier) return matches(name, "*.safetensors");
  const bool same = !tensor || nbk_model_find(earlier, tensor) >= 0;
  nbk_model_close(earlier);
  return same;
}

static bool has_file_named(const input *self, const char *pattern) {
  for (int64_t i = 0; i < self->file_count; ++i) {
    const char *name = self->files[i].name;
    if (!strchr(name, '/') && matches(name, pattern)) return true;
  }
  return false;
}

// Loaders take a folder's model.safetensors first, then its index, then its only other file.
static bool would_hide(const input *self, const char *path) {
  const char *name = file_name(path);
  if (!is_same_file(parent_of(path).text, self->folder.text)) return false;
  if (!has_file_named(self, "*.safetensors*")) return false;
  if (is_usual_weights_name(name) || matches(name, shard_pattern) || matches(name, "*.json"))
    return true;
  return self->is_whole && matches(name, "*.safetensors") &&
         !has_file_named(self, "model.safetensors") &&
         !has_file_named(self, "*.safetensors.index.json");
}

static int check_against_folder(const input *self, const char *path, const char *tensor) {
  const input_file *file = input_find_file(self, path);
  if (file && !may_be_an_earlier_output(file, path, tensor))
    return failure("%s belongs to the input's model, and is never replaced; name another OUT",
                   path);
  if (!would_hide(self, path)) return 0;
  return failure("%s would hide the input's weights from loaders; name another OUT", path);
}

int input_check_output_file(const input *self, const char *path, const char *tensor) {
  if (nbk_model_has_file(self->model, path))
    return failure("%s is also the input, which converting would replace; name another OUT", path);
  TRY(check_against_folder(self, path, tensor));
  // A link to one shard has the rest of its model somewhere else.
  char real[PATH_MAX];
  if (self->is_whole || !realpath(self->path, real)) return 0;
  input linked = {.path = real, .model = self->model, .folder = parent_of(real)};
  int status = list_files(&linked);
  if (status == 0) status = check_against_folder(&linked, path, tensor);
  free_files(&linked);
  return status;
}
