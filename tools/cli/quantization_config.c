#include "tools/cli/quantization_config.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/messages.h"

// Engines compare every layer with every entry of `ignore`, so beyond this many it has patterns.
enum { MOST_NAMED = 1000 };

// How much of a name a pattern spells out.
typedef enum detail { NO_NUMBERS, FIRST_NUMBER, DETAILS } detail;

// Jansson's objects serve as sets, which keep their order.
typedef struct ignore_list {
  json_t *entries;
  json_t *taken;  // The patterns that a quantized layer matches.
  bool failed;
} ignore_list;

static void add_to(ignore_list *self, json_t *set, const char *text) {
  self->failed |= !text || json_object_set_new(set, text, json_null()) != 0;
}

// A regular expression for a name's first `bytes`, with any number in place of those left out.
static char *pattern_of(const char *name, size_t bytes, detail level) {
  char *pattern = malloc(6 * bytes + sizeof "re:$");
  if (!pattern) return NULL;
  char *end = stpcpy(pattern, "re:");
  int numbers = 0;
  for (size_t at = 0; at < bytes; ++at) {
    const size_t digits = at > 0 && name[at - 1] == '.' ? strspn(name + at, "0123456789") : 0;
    if (digits > 0 && ++numbers > (int)level) {
      end = stpcpy(end, "[0-9]+");
      at += digits - 1;
    } else {
      if (name[at] != '_' && ispunct((unsigned char)name[at])) *end++ = '\\';
      *end++ = name[at];
    }
  }
  memcpy(end, "$", sizeof "$");
  return pattern;
}

static size_t layer_bytes(const nbk_safetensors_entry *tensor) {
  return tensor->name_bytes - strlen(".weight");
}

static void note_quantized(ignore_list *self, const nbk_safetensors_entry *tensor) {
  for (detail level = NO_NUMBERS; level < DETAILS; ++level) {
    char *pattern = pattern_of(tensor->name, layer_bytes(tensor), level);
    add_to(self, self->taken, pattern);
    free(pattern);
  }
}

// By the widest pattern that no quantized layer matches, or else by name.
static void add_copied(ignore_list *self, const nbk_safetensors_entry *tensor, bool by_pattern) {
  char *entry = NULL;
  for (detail level = NO_NUMBERS; by_pattern && !entry && level < DETAILS; ++level) {
    entry = pattern_of(tensor->name, layer_bytes(tensor), level);
    if (!entry || !json_object_get(self->taken, entry)) continue;
    free(entry);
    entry = NULL;
  }
  if (!entry) entry = strndup(tensor->name, layer_bytes(tensor));
  add_to(self, self->entries, entry);
  free(entry);
}

// An engine takes every linear layer for quantized unless it is listed. A head that shares the
// embedding's weights is such a layer, and is not in the checkpoint.
static void list_ignored(ignore_list *self, const layers *plan) {
  static const char *const like_routers[] = {"*.gate.weight", "*.router.weight", NULL};
  const nbk_safetensors_contents *model = plan->model->contents;
  int64_t copied = 0;
  bool only_routers = true;
  for (int64_t i = 0; i < model->tensor_count; ++i) {
    const bool quantized = plan->items[i].matrices > 0;
    copied += !quantized && is_weight_matrix(&model->tensors[i]);
    only_routers &= !quantized || !matches_any(model->tensors[i].name, like_routers);
  }
  add_to(self, self->entries, "lm_head");
  // Loaders rename these, so their stored names would miss: all outside the numbered blocks, the
  // routers, and the encoders.
  add_to(self, self->entries, "re:(?!.*[.][0-9].*[.])");
  if (only_routers) add_to(self, self->entries, "re:.*[.](gate|router)$");
  for (const char *const *word = encoder_words; *word; ++word) {
    char pattern[32];
    snprintf(pattern, sizeof pattern, "re:.*%s.*", *word);
    if (names_a_tensor(*word, model)) add_to(self, self->entries, pattern);
  }
  for (int64_t i = 0; copied > MOST_NAMED && i < model->tensor_count; ++i) {
    if (plan->items[i].matrices > 0 && is_weight_matrix(&model->tensors[i]))
      note_quantized(self, &model->tensors[i]);
  }
  for (int64_t i = 0; i < model->tensor_count; ++i) {
    const nbk_safetensors_entry *tensor = &model->tensors[i];
    if (plan->items[i].matrices > 0) continue;
    if (is_weight_matrix(tensor)) add_copied(self, tensor, copied > MOST_NAMED);
    // vLLM asks about a stack as if its experts were apart.
    if (plan->parts[i] == MOE_STACK && !plan->has_experts)
      add_to(self, self->entries, "re:.*[.]experts([.][0-9]+[.].*)?$");
  }
}

// NULL when out of memory.
static json_t *ignored_layers(const layers *plan) {
  ignore_list self = {json_object(), json_object(), false};
  json_t *list = json_array();
  list_ignored(&self, plan);
  for (void *at = json_object_iter(self.entries); at; at = json_object_iter_next(self.entries, at))
    self.failed |= json_array_append_new(list, json_string(json_object_iter_key(at))) != 0;
  json_decref(self.entries);
  json_decref(self.taken);
  if (!self.failed) return list;
  json_decref(list);
  return NULL;
}

static json_t *rule(const scheme *chosen, const char *strategy, int64_t group_size, bool symmetric,
                    bool dynamic) {
  return json_pack("{ss si ss so* sb sb}", "type", scheme_is_packed(chosen) ? "int" : "float",
                   "num_bits", nbk_dtype_bits(chosen->dtype), "strategy", strategy, "group_size",
                   group_size ? json_integer(group_size) : NULL, "symmetric", symmetric, "dynamic",
                   dynamic);
}

int add_quantization_config(const layers *plan, const quantize_options *options) {
  const scheme *chosen = options->scheme;
  json_t *weights = rule(chosen, options->group_size ? "group" : "channel", options->group_size,
                         !options->zero_points, false);
  json_t *activations = chosen->quantizes_activations ? rule(chosen, "token", 0, true, true) : NULL;
  json_t *group = json_pack("{so so* s[s]}", "weights", weights, "input_activations", activations,
                            "targets", "Linear");
  json_t *settings = json_pack(
      "{ss ss ss s{so} so}", "quant_method", "compressed-tensors", "format",
      scheme_is_packed(chosen) ? "pack-quantized" : "float-quantized", "quantization_status",
      "compressed", "config_groups", "group_0", group, "ignore", ignored_layers(plan));
  return json_object_set_new(plan->model->config, "quantization_config", settings) == 0
             ? 0
             : failure("out of memory");
}
