// The parts of config.json that have their own files. Each needs the sizes that folder_config.c has
// read.
#ifndef EXAMPLES_LLAMA_CONFIG_READERS_H
#define EXAMPLES_LLAMA_CONFIG_READERS_H

#include <float.h>
#include <math.h>

#include "examples/llama/config.h"
#include "examples/llama/keys.h"

static inline bool llama_read_switch(bool *out, const json_t *root, llama_switch feature) {
  *out = feature.value;
  return !feature.key || llama_read_flag(out, root, feature.key, feature.value);
}

static inline bool llama_read_setting(double *out, const json_t *root, llama_number setting) {
  *out = setting.value;
  return !setting.key || llama_read_number(out, root, setting.key, setting.value);
}

static inline bool llama_read_size_setting(int64_t *out, const json_t *root, llama_number size) {
  *out = (int64_t)size.value;
  return !size.key || llama_read_size(out, root, size.key, *out);
}

// An op takes a setting of 0 for an absent one, so no other may round to that.
static inline float llama_nearest_float(double setting) {
  return setting > 0 ? (float)fmin(fmax(setting, FLT_MIN), FLT_MAX) : 0;
}

// Heads, windows, RoPE, and what takes attention's place. It may add keys to `root`.
bool llama_read_attention_config(llama_config *out, json_t *root, const llama_family *family);

bool llama_read_expert_config(llama_config *out, const json_t *root,
                              const llama_family_experts *family);

#endif  // EXAMPLES_LLAMA_CONFIG_READERS_H
