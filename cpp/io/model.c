#include <inttypes.h>
#include <nibkern/io/model.h>
#include <nibkern/types/arithmetic.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cpp/io/config_file.h"
#include "cpp/io/folder.h"
#include "cpp/io/model_listing.h"

enum {
  FIRST_QUANTIZED_SIZE = offsetof(nbk_quantized, table) + sizeof(nbk_view),
  FIRST_OPTIONS_SIZE = offsetof(nbk_model_options, flags) + sizeof(uint32_t),
};

struct nbk_model {
  nbk_path path;  // The one file, or the index.
  nbk_gguf *gguf;
  nbk_safetensors *safetensors;
  nbk_records related_files;  // For one named file, the paths of the rest of its model.
  nbk_schemes schemes;
  nbk_records weights;
  nbk_records gguf_metadata;
  nbk_safetensors_contents contents;
};

// The suffix counts too, so that a damaged file gets the right reader's message.
static bool is_gguf(const char *path) {
  nbk_mapping file;
  struct stat about;
  if (nbk_ends_with(path, ".gguf")) return stat(path, &about) != 0 || !S_ISDIR(about.st_mode);
  if (nbk_map(&file, path) != NBK_OK) return false;
  const bool found = nbk_starts_with(file.data, file.bytes, "GGUF");
  nbk_unmap(&file);
  return found;
}

static nbk_status publish_weights(nbk_model *self) {
  nbk_safetensors_entry *entries = calloc((size_t)self->weights.count + 1, sizeof *entries);
  if (!entries) return NBK_NO_MEMORY(self->path.text);
  for (int64_t i = 0; i < self->weights.count; ++i) entries[i] = self->weights.items[i].entry;
  self->contents.tensors = entries;
  self->contents.tensor_count = self->weights.count;
  return NBK_OK;
}

static nbk_status open_gguf(nbk_model *self, uint32_t flags) {
  nbk_records *metadata = &self->gguf_metadata;
  NBK_TRY((flags & NBK_MODEL_AS_STORED ? nbk_gguf_open_as_stored : nbk_gguf_open)(&self->gguf,
                                                                                  self->path.text));
  NBK_TRY(nbk_list_gguf(&self->weights, metadata, self->path.text, self->gguf));
  nbk_safetensors_pair *pairs = calloc((size_t)metadata->count + 1, sizeof *pairs);
  if (!pairs) return NBK_NO_MEMORY(self->path.text);
  for (int64_t i = 0; i < metadata->count; ++i) {
    const nbk_safetensors_entry *pair = &metadata->items[i].entry;
    pairs[i] = (nbk_safetensors_pair){pair->name, pair->name_bytes, pair->data, pair->bytes};
  }
  self->contents.metadata = pairs;
  self->contents.metadata_count = metadata->count;
  return publish_weights(self);
}

// A shard that holds only codes looks like a plain cast, unless another shard has another type.
static nbk_status check_related_files_are_cast(const nbk_model *self, nbk_dtype cast) {
  for (int64_t i = 0; i < self->related_files.count; ++i) {
    const char *path = self->related_files.items[i].entry.name;
    nbk_safetensors *shard;
    if (nbk_is_index(path) || nbk_safetensors_open(&shard, path) != NBK_OK) continue;
    const nbk_survey other = nbk_survey_tensors(nbk_safetensors_list(shard));
    nbk_safetensors_close(shard);
    if (!other.is_mixed && (!other.cast || other.cast == cast)) continue;
    return NBK_BAD(self->path.text,
                   "its %s tensors are codes whose scales may be in %s, and the folder has no "
                   "config.json with a quantization_config" NBK_AS_STORED_HINT,
                   nbk_safetensors_type(cast), nbk_file_name(path));
  }
  return NBK_OK;
}

// Scales beside weights of their own type were cast along with them, and are taken as they are.
static bool has_quantized_parts(const nbk_survey *survey) {
  for (int64_t i = 0; i < survey->stored->tensor_count; ++i) {
    const nbk_safetensors_entry *tensor = &survey->stored->tensors[i];
    if (nbk_holds_codes(survey, tensor, false)) return true;
    if (survey->is_mixed && nbk_is_weight_scale(tensor, false)) return true;
  }
  return false;
}

static nbk_status apply_config(nbk_model *self, bool is_one_file, uint32_t flags) {
  const char *path = self->path.text;
  const nbk_survey survey = nbk_survey_tensors(nbk_safetensors_list(self->safetensors));
  const bool has_parts = has_quantized_parts(&survey);
  const bool is_narrow = nbk_can_be_codes(survey.cast);
  // A config that says otherwise was copied from the model that this was converted from.
  if (survey.is_whole_cast && !has_parts) return NBK_OK;
  // Any file may lie beside a config. It speaks for those with codes, and for the folder's model.
  const bool is_of_model =
      self->related_files.count > 0 || strcmp(nbk_file_name(path), "model.safetensors") == 0;
  if (is_one_file && !has_parts && !(is_narrow && is_of_model)) return NBK_OK;
  NBK_TRY(nbk_find_schemes(&self->schemes, path, has_parts || is_narrow));
  if (is_one_file && !has_parts && !self->schemes.declared)
    return check_related_files_are_cast(self, survey.cast);
  NBK_TRY(nbk_list_layers(&self->weights, path, self->safetensors, &survey, &self->schemes,
                          flags & NBK_MODEL_ACTIVATION_SCALES));
  return publish_weights(self);
}

static nbk_status open_files(nbk_model *self, const char *path, uint32_t flags) {
  NBK_TRY(nbk_path_in(&self->path, "", path));
  if (is_gguf(path)) return open_gguf(self, flags);
  NBK_TRY(nbk_safetensors_open(&self->safetensors, path));
  NBK_TRY(nbk_path_in(&self->path, "", nbk_safetensors_path(self->safetensors)));
  self->contents = *nbk_safetensors_list(self->safetensors);
  const bool is_one_file = strcmp(self->path.text, path) == 0 && !nbk_is_index(path);
  if (is_one_file) NBK_TRY(nbk_list_related_files(&self->related_files, path));
  return flags & NBK_MODEL_AS_STORED ? NBK_OK : apply_config(self, is_one_file, flags);
}

static nbk_status open_model(const char *op, nbk_model **out, const char *path,
                             const nbk_model_options *given) {
  NBK_REQUIRE_POINTER(op, out);
  *out = NULL;
  NBK_REQUIRE_POINTER(op, path);
  nbk_model_options options;
  NBK_TRY(nbk_read_sized(op, "options", given, FIRST_OPTIONS_SIZE, &options, sizeof options));
  if (options.flags & ~(uint32_t)(NBK_MODEL_AS_STORED | NBK_MODEL_ACTIVATION_SCALES)) {
    return NBK_FAIL(NBK_UNSUPPORTED, op, "options->flags is 0x%x, which has unknown bits",
                    options.flags);
  }
  nbk_model *self = calloc(1, sizeof *self);
  if (!self) return NBK_NO_MEMORY(path);
  const nbk_status status = open_files(self, path, options.flags);
  if (status == NBK_OK) {
    *out = self;
  } else {
    nbk_model_close(self);
  }
  return status;
}

nbk_status nbk_model_open(nbk_model **out, const char *path) {
  return open_model(__func__, out, path, NULL);
}

nbk_status nbk_model_open_with(nbk_model **out, const char *path,
                               const nbk_model_options *options) {
  return open_model(__func__, out, path, options);
}

void nbk_model_close(nbk_model *model) {
  if (!model) return;
  const nbk_safetensors_contents *borrowed = nbk_safetensors_list(model->safetensors);
  if (model->contents.tensors != borrowed->tensors) free((void *)model->contents.tensors);
  if (model->contents.metadata != borrowed->metadata) free((void *)model->contents.metadata);
  nbk_records_free(&model->weights);
  nbk_records_free(&model->related_files);
  nbk_records_free(&model->gguf_metadata);
  nbk_gguf_close(model->gguf);
  nbk_safetensors_close(model->safetensors);
  free(model);
}

const nbk_safetensors_contents *nbk_model_list(const nbk_model *model) {
  return model ? &model->contents : nbk_safetensors_list(NULL);
}

static int name_order(const void *name, const void *weight) {
  const nbk_safetensors_entry *entry = weight;
  const int order = strcmp(name, entry->name);
  // A stored name that goes on after a NUL sorts later.
  return order == 0 && strlen(name) < entry->name_bytes ? -1 : order;
}

int64_t nbk_model_find(const nbk_model *model, const char *name) {
  const nbk_safetensors_contents *all = nbk_model_list(model);
  if (!name || all->tensor_count == 0) return -1;
  const nbk_safetensors_entry *found =
      bsearch(name, all->tensors, (size_t)all->tensor_count, sizeof *found, name_order);
  return found ? found - all->tensors : -1;
}

static nbk_status load_plain(nbk_quantized *out, const nbk_model *model,
                             const nbk_safetensors_entry *weight, int64_t first, int64_t count) {
  if (strlen(weight->name) != weight->name_bytes) {
    return NBK_FAIL(NBK_UNSUPPORTED, model->path.text, "the name that starts \"%.200s\" has a NUL",
                    weight->name);
  }
  nbk_view view;
  NBK_TRY(nbk_safetensors_view(&view, model->safetensors, weight->name));
  if (weight->rank > 0) NBK_TRY(nbk_view_slice(&view, &view, 0, first, count, 1));
  *out = (nbk_quantized){.struct_size = sizeof *out, .codes = view};
  return NBK_OK;
}

static nbk_status load_range(nbk_quantized *out, nbk_tensor *backing, const nbk_model *model,
                             int64_t index, int64_t first, int64_t count) {
  const nbk_safetensors_entry *weight = &model->contents.tensors[index];
  if (model->gguf) return nbk_gguf_load(out, backing, model->gguf, index, first, count);
  if (weight->data) return load_plain(out, model, weight, first, count);
  return nbk_load_layer(out, backing, model->safetensors, model->weights.items[index].owned, first,
                        count);
}

nbk_status nbk_model_load(nbk_quantized *out, nbk_tensor *backing, const nbk_model *model,
                          int64_t index, int64_t first, int64_t count) {
  NBK_REQUIRE_POINTER(__func__, backing);
  *backing = (nbk_tensor){0};
  NBK_REQUIRE_POINTER(__func__, out);
  NBK_REQUIRE_POINTER(__func__, model);
  nbk_quantized known;
  NBK_TRY(nbk_read_sized(__func__, "out", out, FIRST_QUANTIZED_SIZE, &known, sizeof known));
  if (index < 0 || index >= model->contents.tensor_count) {
    return NBK_FAIL(NBK_INVALID, __func__,
                    "index is %" PRId64 ", but there are %" PRId64 " weights", index,
                    model->contents.tensor_count);
  }
  const nbk_safetensors_entry *weight = &model->contents.tensors[index];
  const int64_t extent = weight->rank > 0 ? weight->shape[0] : 1;
  if (first < 0 || count < (weight->rank == 0) || count > extent - first) {
    return NBK_FAIL(NBK_INVALID, __func__,
                    "%" PRId64 " indices from %" PRId64
                    " do not fit the first axis of \"%.200s\", which has %" PRId64,
                    count, first, weight->name, extent);
  }
  NBK_TRY(load_range(&known, backing, model, index, first, count));
  known.struct_size = out->struct_size;
  memcpy(out, &known, nbk_min(sizeof known, known.struct_size));
  return NBK_OK;
}

void nbk_model_evict(const nbk_model *model, int64_t index) {
  if (!model || index < 0 || index >= model->contents.tensor_count) return;
  const nbk_safetensors_entry *weight = &model->contents.tensors[index];
  if (model->gguf) {
    nbk_gguf_evict(model->gguf, nbk_gguf_list(model->gguf)->tensors[index].data, weight->bytes);
  } else if (weight->data) {
    nbk_safetensors_evict(model->safetensors, weight->data, weight->bytes);
  } else {
    nbk_evict_layer(model->safetensors, model->weights.items[index].owned);
  }
}

bool nbk_model_has_file(const nbk_model *model, const char *path) {
  if (!model || !path) return false;
  if (model->gguf) return nbk_gguf_has_file(model->gguf, path);
  for (int64_t i = 0; i < model->related_files.count; ++i) {
    if (nbk_same_file(model->related_files.items[i].entry.name, path)) return true;
  }
  return nbk_safetensors_has_file(model->safetensors, path) ||
         nbk_is_config(model->path.text, path);
}
