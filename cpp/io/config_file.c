#include "cpp/io/config_file.h"

#include <string.h>
#include <sys/stat.h>

// Leaves *root NULL if there is no such file. The caller releases it, also after a failure.
static nbk_status read_file(json_t **root, nbk_path *path, const char *checkpoint,
                            const char *name) {
  *root = NULL;
  NBK_TRY(nbk_path_beside(path, checkpoint, name));
  return nbk_config_read_optional(root, path->text);
}

static json_t *find_in_model_config(json_t *root) {
  json_t *found = nbk_config_get(root, "quantization_config");
  if (!found) found = nbk_config_get(nbk_config_get(root, "text_config"), "quantization_config");
  return found ? found : nbk_config_get(root, "compression_config");
}

static json_t *find_at_top(json_t *root) { return root; }

static json_t *find_in_modelopt_config(json_t *root) {
  json_t *found = nbk_config_get(root, "quantization");
  return found ? found : root;
}

// In order of precedence. The last two are each written by one tool, which may leave out its name.
static const struct {
  const char *name;
  json_t *(*find)(json_t *root);
  const char *method;
} config_files[] = {
    {"config.json", find_in_model_config, NULL},
    {"quantize_config.json", find_at_top, "gptq"},
    {"hf_quant_config.json", find_in_modelopt_config, "modelopt"},
};
enum { CONFIG_FILES = sizeof config_files / sizeof *config_files };

static nbk_status name_method(nbk_config *config, const char *implied) {
  if (!json_is_object(config->settings)) {
    return NBK_BAD(config->path.text, "the quantization config is not a JSON object");
  }
  const json_t *method = nbk_config_get(config->settings, "quant_method");
  if (!method) method = nbk_config_get(config->settings, "method");
  if (!method && nbk_config_get(config->settings, "quant_algo")) implied = "modelopt";
  config->method = method ? json_string_value(method) : implied;
  if (config->method) return NBK_OK;
  return NBK_BAD(config->path.text, "the quantization config names no quant_method");
}

static const json_t *gptq_format(const json_t *settings) {
  const json_t *format = nbk_config_get(settings, "checkpoint_format");
  return format ? format : nbk_config_get(settings, "format");
}

// GPTQ's versions have tensors of the same shapes, so nothing else would catch the wrong one.
static nbk_status check_gptq_versions_agree(const nbk_config *config, const char *checkpoint) {
  nbk_path path;
  json_t *root;
  nbk_status status = read_file(&root, &path, checkpoint, "quantize_config.json");
  const json_t *own = gptq_format(config->settings);
  const json_t *other = gptq_format(root);
  if (status == NBK_OK && json_is_string(other) &&
      !(own ? json_equal(own, other) : nbk_config_is(other, "gptq"))) {
    status = NBK_BAD(path.text,
                     "checkpoint_format is \"%.40s\" here, but not in config.json; make them agree",
                     json_string_value(other));
  }
  json_decref(root);
  return status;
}

nbk_status nbk_read_config(nbk_config *config, const char *checkpoint) {
  config->settings = NULL;
  for (int i = 0; i < CONFIG_FILES; ++i) {
    json_t *root;
    const nbk_status status = read_file(&root, &config->path, checkpoint, config_files[i].name);
    if (status == NBK_OK) config->settings = json_incref(config_files[i].find(root));
    json_decref(root);
    NBK_TRY(status);
    if (!config->settings) continue;
    NBK_TRY(name_method(config, config_files[i].method));
    const bool may_have_two = i == 0 && strcmp(config->method, "gptq") == 0;
    return may_have_two ? check_gptq_versions_agree(config, checkpoint) : NBK_OK;
  }
  return NBK_OK;
}

bool nbk_is_config(const char *checkpoint, const char *path) {
  struct stat file;
  if (stat(path, &file) != 0) return false;
  for (int i = 0; i < CONFIG_FILES; ++i) {
    nbk_path config;
    struct stat about;
    if (nbk_path_beside(&config, checkpoint, config_files[i].name) == NBK_OK &&
        stat(config.text, &about) == 0 && about.st_dev == file.st_dev &&
        about.st_ino == file.st_ino) {
      return true;
    }
  }
  return false;
}
