#include "tools/cli/model_config.h"

#include <stdlib.h>

#include "tools/cli/messages.h"

static const char *const scheme_keys[] = {"quantization_config", "compression_config", NULL};

// NOLINTNEXTLINE(misc-no-recursion): the parser limits the depth.
bool config_any_object(json_t *config, bool (*visit)(json_t *object, void *context),
                       void *context) {
  if (!json_is_object(config)) return false;
  if (visit(config, context)) return true;
  for (void *at = json_object_iter(config); at; at = json_object_iter_next(config, at)) {
    if (config_any_object(json_object_iter_value(at), visit, context)) return true;
  }
  return false;
}

json_t *config_text_member(const json_t *config, const char *key) {
  json_t *value = nbk_config_get(nbk_config_get(config, "text_config"), key);
  return value ? value : nbk_config_get(config, key);
}

static bool find_scheme_key(json_t *object, void *context) {
  const char *const *key = scheme_keys;
  while (*key && !json_is_object(json_object_get(object, *key))) ++key;
  *(const char **)context = *key;
  return *key;
}

const char *config_quantization_key(json_t *config) {
  const char *key = NULL;
  config_any_object(config, find_scheme_key, (void *)&key);
  return key;
}

int config_write(const output *to, const char *name, json_t *config) {
  json_object_del(config, "transformers_weights");
  FILE *stream = output_start_file(to, name);
  if (!stream) return EXIT_FAILURE;
  const bool printed = nbk_config_write(stream, config);
  TRY(output_end_file(to, name, stream));
  return printed ? 0 : failure("out of memory");
}

// NULL for a type that PyTorch cannot run a model in. Loaders then widen the weights to the
// config's own type.
static const char *torch_name(nbk_dtype dtype) {
  switch (dtype) {
    case NBK_F64: return "float64";
    case NBK_F32: return "float32";
    case NBK_F16: return "float16";
    case NBK_BF16: return "bfloat16";
    default: return NULL;
  }
}

// "quantization" is a scheme only in Mistral's file. Elsewhere it may describe a codec's quantizer.
static bool remove_scheme(json_t *object, void *file) {
  if (matches(file, "params.json")) json_object_del(object, "quantization");
  for (const char *const *key = scheme_keys; *key; ++key) {
    if (json_is_object(json_object_get(object, *key))) json_object_del(object, *key);
  }
  return false;
}

// True when out of memory.
static bool set_type(json_t *object, void *context) {
  const char *name = torch_name(*(const nbk_dtype *)context);
  static const char *const type_keys[] = {"dtype", "torch_dtype", NULL};
  for (const char *const *key = type_keys; name && *key; ++key) {
    const char *old = json_string_value(json_object_get(object, *key));
    if (old && matches(old, "*float*") && json_object_set_new(object, *key, json_string(name)) != 0)
      return true;
  }
  return false;
}

static int write_with_type(const output *to, const char *file, json_t *config, nbk_dtype dtype) {
  bool failed = config_any_object(config, set_type, &dtype);
  if (torch_name(dtype) && matches(file, "config.json") && !nbk_config_get(config, "dtype") &&
      !nbk_config_get(config, "torch_dtype")) {
    failed |= json_object_set_new(config, "dtype", json_string(torch_name(dtype))) != 0;
  }
  return failed ? failure("out of memory") : config_write(to, file, config);
}

int config_write_converted(const output *to, nbk_dtype dtype, bool as_stored) {
  const input *from = to->input;
  for (int64_t i = 0; from->is_whole && i < from->file_count; ++i) {
    char *name = from->files[i].name;
    if (from->files[i].role != FILE_CONFIG) continue;
    json_t *config;
    TRY(checked(nbk_config_read(&config, path_in(from->folder.text, name).text)));
    if (!as_stored) config_any_object(config, remove_scheme, name);
    const int status = write_with_type(to, name, config, dtype);
    json_decref(config);
    TRY(status);
  }
  return 0;
}
