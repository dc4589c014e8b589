// What the tool reads in a model's config.json, and how `convert` rewrites it.
#ifndef TOOLS_CLI_MODEL_CONFIG_H
#define TOOLS_CLI_MODEL_CONFIG_H

#include "tools/cli/output.h"

// Calls `visit` for the config and for every object in it, at any depth, until one returns true.
// It may add and remove the object's members.
bool config_any_object(json_t *config, bool (*visit)(json_t *object, void *context), void *context);

// A member of the config or, in a multimodal model, of its text_config. NULL if neither has it.
json_t *config_text_member(const json_t *config, const char *key);

// The key that declares a quantization scheme, at any depth. NULL if there is none.
const char *config_quantization_key(json_t *config);

// Writes a config into a folder. It first drops the key that would name the input's weights file.
int config_write(const output *to, const char *name, json_t *config);

// Writes each config of the input with this type for the model and, unless `as_stored`, with no
// quantization scheme.
int config_write_converted(const output *to, nbk_dtype dtype, bool as_stored);

#endif  // TOOLS_CLI_MODEL_CONFIG_H
