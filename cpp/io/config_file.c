#include "cpp/io/config_file.h"

#include <string.h>

#include "cpp/io/quant_method.h"

// In order of precedence. A file that one tool writes may leave out its method.
static const struct {
  const char *name;
  const char *method;
  bool holds_only_settings;
  bool needs_codes;
} files[] = {
    {"config.json", NULL, false, false},
    {"quantize_config.json", "gptq", true, false},
    {"hf_quant_config.json", "modelopt", true, false},
    {"quant_config.json", "gptq", true, true},
    {"quantization_config.json", NULL, true, true},
    {"params.json", NULL, false, true},
};
enum { FILES = sizeof files / sizeof *files, MISTRAL_FILE = FILES - 1 };

typedef struct finder {
  nbk_schemes *schemes;
  const char *checkpoint;
  bool has_codes;
} finder;

static nbk_status read_file(json_t **root, nbk_path *path, const finder *self, int file) {
  *root = NULL;
  if (files[file].needs_codes && !self->has_codes) return NBK_OK;
  NBK_TRY(nbk_path_beside(path, self->checkpoint, files[file].name));
  return nbk_config_read_optional(root, path->text);
}

// A copy that may be changed. ModelOpt puts its settings one level down.
static json_t *flatten(json_t *settings) {
  json_t *copy = json_copy(settings);
  json_t *inner = json_object_get(settings, "quantization");
  if (json_is_object(inner) && json_object_update(copy, inner) == 0)
    json_object_del(copy, "quantization");
  return copy;
}

static const char *find_method(const json_t *settings, int file) {
  const json_t *method = nbk_config_get(settings, "quant_method");
  if (!method) method = nbk_config_get(settings, "method");
  if (method) return json_string_value(method);
  if (json_object_get(settings, "quant_algo")) return "modelopt";
  if (nbk_config_get(settings, "qformat_weight")) return "fp8";
  if (files[file].method && nbk_config_get(settings, "zero_point")) return "awq";
  return files[file].method;
}

static const json_t *gptq_format(const json_t *settings) {
  const json_t *format = nbk_config_get(settings, "checkpoint_format");
  return format ? format : nbk_config_get(settings, "format");
}

// transformers drops the keys that it does not know when it saves a config, so a tool's own file
// may say more: that the weights are rotated, for one.
static nbk_status merge(nbk_quant_config *config, json_t *other, const char *path) {
  const json_t *own_format = gptq_format(config->settings);
  const json_t *format = gptq_format(other);
  // GPTQ's versions have tensors of the same shapes, so nothing else would catch the wrong one.
  if (nbk_is_word(config->method, "gptq") && json_is_string(format) &&
      !(own_format ? json_equal(own_format, format) : nbk_config_is(format, "gptq"))) {
    return NBK_BAD(path, "checkpoint_format is %s here, but not in %s; make them agree",
                   nbk_config_quote(format).text, nbk_file_name(config->path.text));
  }
  bool added = false;
  for (void *at = json_object_iter(other); at; at = json_object_iter_next(other, at)) {
    const char *key = json_object_iter_key(at);
    if (nbk_config_get(config->settings, key)) continue;
    if (json_object_set(config->settings, key, json_object_iter_value(at)) != 0)
      return NBK_NO_MEMORY(path);
    added = true;
  }
  const size_t used = strlen(config->path.text);
  if (added) snprintf(config->path.text + used, PATH_MAX - used, " and %s", nbk_file_name(path));
  return NBK_OK;
}

// A later file that names another method was left over from an earlier quantization.
static nbk_status merge_later_files(nbk_quant_config *config, const finder *self, int file) {
  nbk_status status = NBK_OK;
  for (int later = file + 1; status == NBK_OK && later < FILES; ++later) {
    if (!files[later].holds_only_settings) continue;
    nbk_path path;
    json_t *root;
    NBK_TRY(read_file(&root, &path, self, later));
    json_t *other = flatten(root);
    const char *method = find_method(other, later);
    if (other && method && nbk_is_word(method, config->method))
      status = merge(config, other, path.text);
    json_decref(other);
    json_decref(root);
  }
  return status;
}

static nbk_status read_settings(const finder *self, int file, const nbk_path *path,
                                const json_t *model, json_t *settings) {
  if (!json_is_object(settings))
    return NBK_BAD(path->text, "the quantization config is not a JSON object");
  if (json_object_size(settings) == 0) return NBK_OK;
  self->schemes->declared = true;
  nbk_quant_config config = {.path = *path, .model = model, .settings = flatten(settings)};
  if (!config.settings) return NBK_NO_MEMORY(path->text);
  config.method = find_method(config.settings, file);
  nbk_status status = config.method
                          ? merge_later_files(&config, self, file)
                          : NBK_BAD(path->text, "the quantization config names no quant_method");
  if (status == NBK_OK) status = nbk_read_schemes(self->schemes, &config);
  json_decref(config.settings);
  return status;
}

// A config's own settings cover all its parts. Without any, each part of a multimodal model may
// have some, under any name and at any depth. With no codes to decode, those may describe another
// model, such as the one that this was tuned from, so only the text model's count.
static nbk_status search(const finder *self, int file, const nbk_path *path, json_t *model) {
  const char *const keys[] = {"quantization_config", "compression_config",
                              file == MISTRAL_FILE ? "quantization" : NULL, NULL};
  for (const char *const *key = keys; *key; ++key) {
    json_t *settings = nbk_config_get(model, *key);
    if (settings && (!json_is_object(settings) || json_object_size(settings) > 0))
      return read_settings(self, file, path, model, settings);
  }
  for (void *at = json_object_iter(model); at; at = json_object_iter_next(model, at)) {
    if (self->has_codes || strcmp(json_object_iter_key(at), "text_config") == 0)
      NBK_TRY(search(self, file, path, json_object_iter_value(at)));
  }
  return NBK_OK;
}

static nbk_status try_file(const finder *self, int file) {
  nbk_path path;
  json_t *root;
  NBK_TRY(read_file(&root, &path, self, file));
  if (!root) return NBK_OK;
  const nbk_status status = files[file].holds_only_settings
                                ? read_settings(self, file, &path, NULL, root)
                                : search(self, file, &path, root);
  json_decref(root);
  return status;
}

nbk_status nbk_find_schemes(nbk_schemes *schemes, const char *checkpoint, bool has_codes) {
  const finder self = {schemes, checkpoint, has_codes};
  // Mistral publishes two layouts in one folder, each with its own config.
  if (strstr(nbk_file_name(checkpoint), "consolidated")) NBK_TRY(try_file(&self, MISTRAL_FILE));
  for (int file = 0; !schemes->declared && file < FILES; ++file) NBK_TRY(try_file(&self, file));
  return NBK_OK;
}

bool nbk_is_config(const char *checkpoint, const char *path) {
  for (int file = 0; file < FILES; ++file) {
    nbk_path config;
    if (nbk_path_beside(&config, checkpoint, files[file].name) == NBK_OK &&
        nbk_same_file(config.text, path)) {
      return true;
    }
  }
  return false;
}
