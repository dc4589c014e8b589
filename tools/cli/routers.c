// Names are sorted, so each module's tensors lie together. Of the modules beside a layer's experts,
// a router has a matrix with about one output for each expert. A shared expert or attention may
// have such a matrix by chance, but also has one that leads back to the hidden width.
#include "tools/cli/routers.h"

#include <nibkern.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/model_config.h"

enum { MOST_COUNTS = 64 };

// The numbers of experts that the config or the tensors give. Layers may differ.
typedef struct expert_counts {
  int64_t values[MOST_COUNTS];
  int size;
} expert_counts;

static bool has_count(const expert_counts *counts, int64_t least, int64_t most) {
  for (int i = 0; i < counts->size; ++i) {
    if (counts->values[i] >= least && counts->values[i] <= most) return true;
  }
  return false;
}

static void add_count(expert_counts *counts, int64_t value) {
  if (value > 1 && counts->size < MOST_COUNTS && !has_count(counts, value, value))
    counts->values[counts->size++] = value;
}

// Such as num_local_experts or n_routed_experts. Those that are active or shared are not routed
// among.
static bool add_config_counts(json_t *object, void *counts) {
  static const char *const others[] = {"*shared*", "*top*", "*active*", "*selected*", NULL};
  for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
    const char *key = json_object_iter_key(at);
    const json_t *value = json_object_iter_value(at);
    if (!matches(key, "*experts") || matches_any(key, others)) continue;
    add_count(counts, (int64_t)json_integer_value(value));
    for (size_t i = 0; i < json_array_size(value); ++i)
      add_count(counts, (int64_t)json_integer_value(json_array_get(value, i)));
  }
  return false;
}

// The 7 of "mlp.experts.7.up_proj" or "mlp.experts.expert_7.wi", or -1. *list_bytes come before it.
static int64_t expert_number(const char *name, size_t *list_bytes) {
  for (const char *word = name; (word = strstr(word, "expert")); ++word) {
    const char *digits = word + strlen("expert");
    digits += *digits == 's';
    if (*digits != '.' && *digits != '_') continue;
    const size_t count = strspn(++digits, "0123456789");
    *list_bytes = (size_t)(digits - name);
    if (count > 0 && count < 10 && digits[count] == '.') return strtol(digits, NULL, 10);
  }
  return -1;
}

static void find_experts(moe_part *parts, expert_counts *counts,
                         const nbk_safetensors_contents *model) {
  const char *list = "";
  int64_t count = 0;
  for (int64_t i = 0; i < model->tensor_count; ++i) {
    const nbk_safetensors_entry *tensor = &model->tensors[i];
    size_t list_bytes;
    const int64_t number = expert_number(tensor->name, &list_bytes);
    if (number >= 0) {
      if (strncmp(list, tensor->name, list_bytes) != 0) {
        add_count(counts, count);
        list = tensor->name;
        count = 0;
      }
      count = nbk_max(count, number + 1);
      parts[i] = MOE_EXPERT;
    } else if (tensor->rank == 3 && tensor->count > 0 &&
               (strstr(tensor->name, "experts") ||
                has_count(counts, tensor->shape[0], tensor->shape[0]))) {
      add_count(counts, tensor->shape[0]);
      parts[i] = MOE_STACK;
    }
  }
  add_count(counts, count);
}

// The length of the innermost module that holds both, with its dot.
static size_t common_module(const char *a, const char *b) {
  size_t bytes = 0;
  for (size_t i = 0; a[i] && a[i] == b[i]; ++i) {
    if (a[i] == '.') bytes = i + 1;
  }
  return bytes;
}

typedef struct search {
  moe_part *parts;
  const nbk_safetensors_contents *model;
  expert_counts counts;
  int64_t hidden;  // 0 if the config does not say.
  // The nearest tensors of experts, or indices outside the model.
  int64_t before, after;
} search;

// Some families add outputs for shared experts, or for doing nothing. ERNIE stores the transpose.
static bool scores_experts(const search *self, const nbk_safetensors_entry *tensor, bool exactly) {
  if (tensor->rank != 2) return false;
  const int64_t rows = tensor->shape[0];
  return has_count(&self->counts, exactly ? rows : rows - rows / 2, rows) ||
         (!exactly && has_count(&self->counts, tensor->shape[1], tensor->shape[1]));
}

// Judges the module that starts at tensor `first`, and returns where it ends.
static int64_t judge_module(const search *self, int64_t first) {
  const nbk_safetensors_entry *tensors = self->model->tensors;
  const int64_t count = self->model->tensor_count;
  const char *name = tensors[first].name;
  // With no experts in sight, each layer is judged alone, by the config's count.
  const bool alone = self->before < 0 && self->after == count;
  size_t bytes = alone ? common_module(name, name) : 0;
  if (self->before >= 0) bytes = common_module(name, tensors[self->before].name);
  if (self->after < count) bytes = nbk_max(bytes, common_module(name, tensors[self->after].name));
  if (!alone || bytes == 0) bytes += strcspn(name + bytes, ".") + 1;
  int64_t end = first + 1;
  while (end < self->after && strncmp(name, tensors[end].name, bytes) == 0) ++end;
  int64_t scorer = first;
  while (scorer < end && !scores_experts(self, &tensors[scorer], alone)) ++scorer;
  if (scorer == end) return end;
  const int64_t *shape = tensors[scorer].shape;
  const int64_t hidden = self->hidden ? self->hidden : nbk_max(shape[0], shape[1]);
  int64_t matrices = 0;
  bool leads_back = false;
  for (int64_t i = first; i < end; ++i) {
    if (tensors[i].rank != 2 || !matches(tensors[i].name, "*.weight")) continue;
    ++matrices;
    leads_back |= tensors[i].shape[0] == hidden;
  }
  for (int64_t i = first; i < end && (matrices == 1 || !leads_back); ++i)
    self->parts[i] = MOE_ROUTER;
  return end;
}

void find_moe_parts(moe_part *parts, const input *model) {
  search self = {.parts = parts, .model = model->contents, .before = -1, .after = -1};
  const int64_t count = self.model->tensor_count;
  self.hidden = (int64_t)json_integer_value(config_text_member(model->config, "hidden_size"));
  config_any_object(model->config, add_config_counts, &self.counts);
  find_experts(parts, &self.counts, self.model);
  while (self.after < count) {
    self.before = self.after++;
    while (self.after < count && parts[self.after] == MOE_NONE) ++self.after;
    for (int64_t i = self.before + 1; i < self.after;) i = judge_module(&self, i);
  }
}
