// Sorts a checkpoint's tensors into quantized layers and plain weights.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cpp/io/model_listing.h"

typedef struct lister {
  nbk_records *weights;
  const char *path;
  const nbk_safetensors *checkpoint;
  const nbk_schemes *schemes;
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
              memcmp(a->parts, b->parts, sizeof a->parts) == 0;
  for (int axis = 0; axis < 2; ++axis)
    same &= a->groups[axis] == 1 || a->scheme->group[axis] == b->scheme->group[axis];
  return same;
}

// Configs assign their schemes by Python's regular expressions and class names, which need the
// model's code. So a layer takes the one declared scheme that its tensors fit. If `tensor` holds no
// codes, found->scheme stays NULL.
static nbk_status find_layer(nbk_layer *found, const lister *self,
                             const nbk_safetensors_entry *tensor) {
  nbk_layer nearest = {0};
  for (int32_t i = 0; self->schemes && i < self->schemes->count; ++i) {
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

// Whether <layer>.weight has a <layer>.scale or <layer>.scales, which would sort just before it.
static bool has_scale(const lister *self, const nbk_safetensors_entry *weight) {
  const size_t prefix = strlen(weight->name) - strlen("weight");
  for (const nbk_safetensors_entry *other = weight; other > self->stored; --other) {
    const char *name = other[-1].name;
    if (strncmp(name, weight->name, prefix) != 0) break;
    if (strcmp(name + prefix, "scale") == 0 || strcmp(name + prefix, "scales") == 0) return true;
  }
  return false;
}

// Passing such a tensor on as plain numbers would give a wrong model and no sign of it.
static bool is_part_of_a_quantized_weight(const lister *self, const nbk_safetensors_entry *tensor) {
  static const char *const suffixes[] = {".qweight",
                                         ".qzeros",
                                         ".weight_packed",
                                         ".weight_scale",
                                         ".weight_scale_2",
                                         ".weight_zero_point",
                                         ".weight_global_scale",
                                         ".weight.absmax",
                                         ".SCB",
                                         "_scale_inv"};
  for (size_t i = 0; i < sizeof suffixes / sizeof *suffixes; ++i) {
    if (nbk_ends_with(tensor->name, suffixes[i])) return true;
  }
  if (tensor->dtype == NBK_U8 &&
      (nbk_ends_with(tensor->name, "_blocks") || nbk_ends_with(tensor->name, ".blocks"))) {
    return true;
  }
  // Old attention masks are bytes too, but have rank 4.
  if (tensor->rank < 2 || tensor->rank > 3 || tensor->count <= 1) return false;
  const nbk_format format = nbk_format_of(tensor->dtype);
  if (self->schemes && format.bits == 8) return true;
  if (!nbk_ends_with(tensor->name, ".weight") || format.kind == NBK_KIND_NONE) return false;
  // A plain cast to a narrow format has no scale beside it.
  return (format.kind != NBK_KIND_FLOAT || format.bits <= 8) && has_scale(self, tensor);
}

static nbk_status add_plain(const lister *self, const nbk_safetensors_entry *tensor) {
  if (is_part_of_a_quantized_weight(self, tensor)) {
    return NBK_FAIL(self->schemes ? NBK_UNSUPPORTED : NBK_BAD_FILE, self->path,
                    "\"%.200s\" is part of a quantized weight, but %s; name one .safetensors file "
                    "to take its tensors as stored",
                    tensor->name,
                    self->schemes ? "not in a layout that is supported for the config's scheme"
                                  : "the folder has no config.json with a quantization_config");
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
    if (layer.scheme) NBK_TRY(add_layer(self, &layer));
  }
  for (int64_t i = 0; i < count; ++i) {
    if (!self->consumed[i]) NBK_TRY(add_plain(self, &self->stored[i]));
  }
  nbk_records_sort(self->weights, 0, nbk_by_name);
  for (int64_t i = 1; i < self->weights->count; ++i) {
    const nbk_record *record = &self->weights->items[i];
    if (!nbk_same_name(record - 1, record)) continue;
    return NBK_BAD(self->path, "\"%.200s\" is stored twice, as %s and as %s", record->entry.name,
                   record[-1].entry.type, record->entry.type);
  }
  return NBK_OK;
}

nbk_status nbk_list_layers(nbk_records *weights, const char *path,
                           const nbk_safetensors *checkpoint, const nbk_schemes *schemes) {
  const nbk_safetensors_contents *stored = nbk_safetensors_list(checkpoint);
  bool *consumed = calloc((size_t)stored->tensor_count + 1, sizeof *consumed);
  if (!consumed) return NBK_NO_MEMORY(path);
  const lister self = {weights, path, checkpoint, schemes, stored->tensors, consumed};
  const nbk_status status = list(&self, stored->tensor_count);
  free(consumed);
  return status;
}
