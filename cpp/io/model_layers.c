// Sorts a checkpoint's tensors into quantized layers and plain weights.
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cpp/io/model_listing.h"
#include "cpp/io/scale_names.h"

typedef struct lister {
  nbk_records *weights;
  const char *path;
  const nbk_safetensors *checkpoint;
  const nbk_survey *survey;
  const nbk_schemes *schemes;
  bool allows_activation_scales;
  const nbk_safetensors_entry *stored;
  bool *consumed;  // For each of `stored`.
} lister;

static int count_parts(const nbk_layer *layer) {
  int count = 0;
  for (int part = 0; part < NBK_PARTS; ++part) count += layer->parts[part] != NULL;
  return count;
}

static bool same_values(const nbk_layer *a, const nbk_layer *b) {
  bool same = a->scheme->codes == b->scheme->codes && a->scheme->flags == b->scheme->flags &&
              a->scheme->scales_divide == b->scheme->scales_divide &&
              a->zeros_less_one == b->zeros_less_one &&
              memcmp(a->parts, b->parts, sizeof a->parts) == 0;
  for (int axis = 0; axis < 2; ++axis)
    same &= a->groups[axis] == b->groups[axis] &&
            (a->groups[axis] == 1 || a->group[axis] == b->group[axis]);
  return same;
}

// Configs assign their schemes by Python's regular expressions and class names, which need the
// model's code. So a layer takes the one declared scheme that its tensors fit. If `tensor` holds no
// codes, found->scheme stays NULL.
static nbk_status find_layer(nbk_layer *found, const lister *self,
                             const nbk_safetensors_entry *tensor) {
  nbk_layer nearest = {0};
  for (int32_t i = 0; i < self->schemes->count; ++i) {
    const nbk_scheme *scheme = &self->schemes->items[i];
    nbk_layer layer;
    if (nbk_layer_name_bytes(scheme, tensor) < 0) continue;
    if (nbk_match_layer(&layer, self->path, self->checkpoint, scheme, tensor) != NBK_OK) {
      if (count_parts(&layer) > count_parts(&nearest)) nearest = layer;
    } else if (found->scheme && !same_values(found, &layer)) {
      return NBK_FAIL(NBK_UNSUPPORTED, self->path,
                      "\"%.200s\" fits two of the config's schemes, which give different values",
                      tensor->name);
    } else {
      *found = layer;
    }
  }
  if (found->scheme || !nearest.scheme) return NBK_OK;
  // Again, for the message of the scheme that came closest.
  return nbk_match_layer(found, self->path, self->checkpoint, nearest.scheme, tensor);
}

// Symmetric layers show their true version of GPTQ, but the others of such a model would be wrong.
static nbk_status check_version(const lister *self, const nbk_layer *layer) {
  if (layer->zeros_less_one == layer->scheme->zeros_less_one) return NBK_OK;
  for (int32_t i = 0; i < self->schemes->count; ++i) {
    const nbk_scheme *scheme = &self->schemes->items[i];
    if (scheme->layout != NBK_LAYOUT_GPTQ_WORDS || scheme->zeros_centred) continue;
    return NBK_BAD(self->path, "\"%.200s\" is in the format %s, but the config names the other",
                   layer->parts[NBK_PART_ZEROS]->name, layer->zeros_less_one ? "gptq" : "gptq_v2");
  }
  return NBK_OK;
}

static nbk_status add_layer(const lister *self, const nbk_layer *layer) {
  const nbk_scheme *scheme = layer->scheme;
  const nbk_safetensors_entry *codes = layer->parts[NBK_PART_CODES];
  char *name;
  const int name_bytes =
      asprintf(&name, "%.*s%s", (int)nbk_layer_name_bytes(scheme, codes), codes->name,
               scheme->weight_suffix ? scheme->weight_suffix : ".weight");
  if (name_bytes < 0) return NBK_NO_MEMORY(self->path);
  nbk_record *record = nbk_records_add(self->weights, name, (size_t)name_bytes, sizeof *layer);
  free(name);
  if (!record) return NBK_NO_MEMORY(self->path);
  const nbk_layer *kept = memcpy(record->owned, layer, sizeof *layer);
  nbk_safetensors_entry *entry = &record->entry;
  entry->type = scheme->name;
  entry->shape = kept->shape;
  entry->rank = kept->rank;
  entry->count = 1;
  for (int32_t axis = 0; axis < kept->rank; ++axis) entry->count *= kept->shape[axis];
  for (int part = 0; part < NBK_PARTS; ++part) {
    if (!layer->parts[part]) continue;
    entry->bytes += layer->parts[part]->bytes;
    self->consumed[layer->parts[part] - self->stored] = true;
  }
  // Checking read some of its tensors.
  if (layer->parts[NBK_PART_ZEROS] || layer->parts[NBK_PART_SHAPE])
    nbk_evict_layer(self->checkpoint, layer);
  return NBK_OK;
}

// A layer's or a router's bias, and the scales by which an engine may round its activations or the
// KV cache.
static bool leaves_weight_alone(const char *suffix) {
  static const char pattern[] = "@(?(k_|v_|expert_|e_score_correction_)bias|weight_shape)";
  return fnmatch(pattern, suffix, FNM_EXTMATCH) == 0 || nbk_is_runtime_scale(suffix);
}

// AWQ and SmoothQuant scale a weight's columns, and undo that on its inputs.
static bool scales_activations(const nbk_safetensors_entry *tensor) {
  return nbk_ends_with(tensor->name, ".act.scales") ||
         nbk_ends_with(tensor->name, "pre_quant_scale");
}

// A scale for each input channel is one that smooths activations, whatever it is called.
static bool has_one_for_each_input(const nbk_layer *layer, const nbk_safetensors_entry *tensor,
                                   const char *suffix) {
  return layer->rank == 2 && tensor->count > 1 && tensor->count == layer->shape[1] &&
         fnmatch("@(input|act|activation)_scale", suffix, FNM_EXTMATCH) == 0;
}

// Any other tensor under a layer's name, a low-rank term or a rotation for instance, is part of
// what the layer computes. Those names sort around that of its codes.
static nbk_status check_extra_tensors(const lister *self, const nbk_layer *layer) {
  const nbk_safetensors_entry *codes = layer->parts[NBK_PART_CODES];
  const size_t bytes = (size_t)nbk_layer_name_bytes(layer->scheme, codes);
  const char separator = layer->scheme->suffixes[NBK_PART_SCALES][0];
  int64_t i = codes - self->stored;
  while (i > 0 && strncmp(self->stored[i - 1].name, codes->name, bytes) == 0) --i;
  for (; i < self->survey->stored->tensor_count; ++i) {
    const nbk_safetensors_entry *tensor = &self->stored[i];
    if (strncmp(tensor->name, codes->name, bytes) != 0) break;
    if (self->consumed[i] || tensor->name[bytes] != separator || scales_activations(tensor))
      continue;
    const char *suffix = tensor->name + bytes + 1;
    if (leaves_weight_alone(suffix) && !has_one_for_each_input(layer, tensor, suffix)) continue;
    return NBK_FAIL(NBK_UNSUPPORTED, self->path,
                    "\"%.200s\" belongs to a quantized layer, but %s has no use for it, so the "
                    "layer's values are not known" NBK_AS_STORED_HINT,
                    tensor->name, layer->scheme->name);
  }
  return NBK_OK;
}

static nbk_status add_plain(const lister *self, const nbk_safetensors_entry *tensor,
                            bool has_layers) {
  const bool declared = self->schemes->declared;
  const bool strict = declared && !self->schemes->rest_is_plain;
  if (nbk_holds_codes(self->survey, tensor, strict) || nbk_is_weight_scale(tensor, strict)) {
    return NBK_FAIL(declared ? NBK_UNSUPPORTED : NBK_BAD_FILE, self->path,
                    "\"%.200s\" is part of a quantized weight, but %s" NBK_AS_STORED_HINT,
                    tensor->name,
                    declared ? "its other parts are absent, or not in a layout that is supported "
                               "for the config's scheme"
                             : "the folder has no config.json with a quantization_config");
  }
  if (strict && has_layers && scales_activations(tensor) && !self->allows_activation_scales) {
    return NBK_FAIL(NBK_UNSUPPORTED, self->path,
                    "the weights are right only for activations that are scaled by tensors such as "
                    "\"%.200s\"; `nibkern convert` folds those in, and a program that applies them "
                    "opens the model with NBK_MODEL_ACTIVATION_SCALES",
                    tensor->name);
  }
  nbk_record *record = nbk_records_add(self->weights, "", 0, 0);
  if (!record) return NBK_NO_MEMORY(self->path);
  record->entry = *tensor;
  return NBK_OK;
}

static nbk_status list(const lister *self, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    nbk_layer layer = {0};
    NBK_TRY(find_layer(&layer, self, &self->stored[i]));
    if (!layer.scheme) continue;
    NBK_TRY(check_version(self, &layer));
    NBK_TRY(add_layer(self, &layer));
  }
  const int64_t layers = self->weights->count;
  for (int64_t i = 0; i < count; ++i) {
    if (!self->consumed[i]) NBK_TRY(add_plain(self, &self->stored[i], layers > 0));
  }
  nbk_records_sort(self->weights, 0, nbk_by_name);
  for (int64_t i = 1; i < self->weights->count; ++i) {
    const nbk_record *record = &self->weights->items[i];
    if (!nbk_same_name(record - 1, record)) continue;
    return NBK_BAD(self->path, "\"%.200s\" is stored twice, as %s and as %s", record->entry.name,
                   record[-1].entry.type, record->entry.type);
  }
  for (int64_t i = 0; !self->schemes->rest_is_plain && i < self->weights->count; ++i) {
    const nbk_record *record = &self->weights->items[i];
    if (record->order < layers) NBK_TRY(check_extra_tensors(self, record->owned));
  }
  return NBK_OK;
}

nbk_status nbk_list_layers(nbk_records *weights, const char *path,
                           const nbk_safetensors *checkpoint, const nbk_survey *survey,
                           const nbk_schemes *schemes, bool allows_activation_scales) {
  const nbk_safetensors_contents *stored = nbk_safetensors_list(checkpoint);
  bool *consumed = calloc((size_t)stored->tensor_count + 1, sizeof *consumed);
  if (!consumed) return NBK_NO_MEMORY(path);
  const lister self = {weights,         path,    checkpoint,
                       survey,          schemes, allows_activation_scales,
                       stored->tensors, consumed};
  const nbk_status status = list(&self, stored->tensor_count);
  free(consumed);
  return status;
}
