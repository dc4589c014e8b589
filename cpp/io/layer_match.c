#include <inttypes.h>
#include <nibkern/types/arithmetic.h>
#include <stdlib.h>
#include <string.h>

#include "cpp/io/layer.h"
#include "cpp/tensor/check.h"

typedef struct matcher {
  nbk_layer *layer;
  const nbk_scheme *scheme;
  const char *path;
  const char *name;  // That of the codes, of which the first `name_bytes` are the layer's.
  size_t name_bytes;
} matcher;

static nbk_dtype stored_codes(const nbk_scheme *scheme) {
  if (scheme->stored_codes) return scheme->stored_codes;
  if (scheme->layout != NBK_LAYOUT_BYTES && scheme->layout != NBK_LAYOUT_MX_BLOCKS) return NBK_I32;
  return scheme->codes == NBK_F4_E2M1 ? NBK_U8 : scheme->codes;
}

int64_t nbk_layer_name_bytes(const nbk_scheme *scheme, const nbk_safetensors_entry *tensor) {
  const char *suffix = scheme->suffixes[NBK_PART_CODES];
  if (!nbk_ends_with(tensor->name, suffix) || strlen(tensor->name) != tensor->name_bytes) return -1;
  // Layers that were left unquantized have a ".weight" too.
  if (strcmp(suffix, ".weight") == 0 && tensor->dtype != stored_codes(scheme)) return -1;
  // Only its type and rank mark a stack of experts that has no suffix.
  if (!suffix[0] && (tensor->dtype != stored_codes(scheme) || tensor->rank != 3 ||
                     nbk_ends_with(tensor->name, ".weight"))) {
    return -1;
  }
  return (int64_t)(tensor->name_bytes - strlen(suffix));
}

typedef struct split_name {
  const matcher *start;
  const char *suffix;
} split_name;

static int compare_name(const void *key, const void *item) {
  const split_name *name = key;
  const nbk_safetensors_entry *tensor = item;
  const size_t start = name->start->name_bytes;
  int order = strncmp(name->start->name, tensor->name, start);
  if (order == 0) order = strcmp(name->suffix, tensor->name + start);
  return order != 0 ? order : -(tensor->name_bytes > start + strlen(name->suffix));
}

static nbk_status require(const matcher *self, nbk_part part) {
  if (self->layer->parts[part]) return NBK_OK;
  return NBK_BAD(self->path, "\"%.200s\" is %s by the config, but \"%.*s%s\" is missing",
                 self->name, self->scheme->name, (int)nbk_min(self->name_bytes, 200U), self->name,
                 self->scheme->suffixes[part]);
}

static nbk_status wrong_type(const matcher *self, nbk_part part, const char *wanted) {
  const nbk_safetensors_entry *tensor = self->layer->parts[part];
  return NBK_BAD(self->path, "\"%.200s\" is %s, but %s needs %s", tensor->name, tensor->type,
                 self->scheme->name, wanted);
}

static nbk_status check_type(const matcher *self, nbk_part part, nbk_dtype dtype) {
  NBK_TRY(require(self, part));
  if (self->layer->parts[part]->dtype == dtype) return NBK_OK;
  return wrong_type(self, part, nbk_safetensors_type(dtype));
}

static nbk_status check_factor_type(const matcher *self, nbk_part part) {
  NBK_TRY(require(self, part));
  const nbk_dtype dtype = self->layer->parts[part]->dtype;
  if (dtype == NBK_F32 || dtype == NBK_F16 || dtype == NBK_BF16 || dtype == NBK_F8_E8M0)
    return NBK_OK;
  // Under the method fp8, transformers takes bytes for E8M0.
  if (dtype == NBK_U8 && self->scheme->scale_aliases) return NBK_OK;
  return wrong_type(self, part, "F32, F16, BF16 or F8_E8M0");
}

static nbk_list shape_text(const nbk_safetensors_entry *tensor) {
  return nbk_list_text(tensor->shape, nbk_min(tensor->rank, NBK_MAX_RANK));
}

// Exporters differ on trailing extents of 1: a scale is [], [1] or [1, 1], and one a row may be
// [N].
static nbk_status check_shape(const matcher *self, nbk_part part, int32_t rank,
                              const int64_t *shape) {
  const nbk_layer *layer = self->layer;
  const nbk_safetensors_entry *tensor = layer->parts[part];
  bool same = true;
  for (int32_t axis = 0; axis < nbk_max(rank, tensor->rank); ++axis)
    same &= (axis < rank ? shape[axis] : 1) == (axis < tensor->rank ? tensor->shape[axis] : 1);
  if (same) return NBK_OK;
  int64_t group[2];
  for (int32_t axis = 0; axis < 2; ++axis) {
    const int64_t size = layer->group[axis];
    group[axis] = size ? size : layer->shape[layer->rank - 2 + axis];
  }
  return NBK_BAD(self->path,
                 "\"%.200s\" has the shape %s, but the config's %s weight of %s in groups of %s "
                 "needs %s",
                 tensor->name, shape_text(tensor).text, self->scheme->name,
                 nbk_list_text(layer->shape, layer->rank).text, nbk_list_text(group, 2).text,
                 nbk_list_text(shape, rank).text);
}

// Words may end in padding, so their weight's shape is stored beside them.
static nbk_status read_stored_shape(const matcher *self) {
  NBK_TRY(require(self, NBK_PART_SHAPE));
  const nbk_safetensors_entry *tensor = self->layer->parts[NBK_PART_SHAPE];
  int64_t *shape = self->layer->shape;
  if (tensor->count != 2 || (tensor->dtype != NBK_I64 && tensor->dtype != NBK_I32)) {
    return NBK_BAD(self->path, "\"%.200s\" must hold two integers", tensor->name);
  }
  if (tensor->dtype == NBK_I64) {
    memcpy(shape, tensor->data, 2 * sizeof *shape);
  } else {
    for (int axis = 0; axis < 2; ++axis) shape[axis] = (int32_t)nbk_word_at(tensor, axis);
  }
  if (shape[0] < 1 || shape[1] < 1) {
    return NBK_BAD(self->path, "\"%.200s\" holds %s, which is not a weight's shape", tensor->name,
                   nbk_list_text(shape, 2).text);
  }
  const int64_t words[] = {shape[0], nbk_div_ceil(shape[1], nbk_codes_per_word(self->scheme))};
  return check_shape(self, NBK_PART_CODES, 2, words);
}

static nbk_status find_shape(const matcher *self) {
  nbk_layer *layer = self->layer;
  const nbk_safetensors_entry *codes = layer->parts[NBK_PART_CODES];
  const bool in_blocks = self->scheme->layout == NBK_LAYOUT_MX_BLOCKS;
  NBK_TRY(check_type(self, NBK_PART_CODES, stored_codes(self->scheme)));
  layer->rank = codes->rank - in_blocks;
  const bool stacks = in_blocks || (self->scheme->layout == NBK_LAYOUT_BYTES &&
                                    !self->scheme->has_zeros && !self->scheme->scales_divide);
  if (codes->count == 0 || layer->rank < 2 || layer->rank > 2 + stacks ||
      (in_blocks && codes->shape[layer->rank] != 16)) {
    return NBK_FAIL(NBK_UNSUPPORTED, self->path, "\"%.200s\" has the shape %s, but %s needs %s",
                    codes->name, shape_text(codes).text, self->scheme->name,
                    in_blocks ? "[experts, N, K / 32, 16]" : "a matrix that is not empty");
  }
  int64_t *shape = memcpy(layer->shape, codes->shape, (size_t)layer->rank * sizeof *shape);
  const int32_t per_word = nbk_codes_per_word(self->scheme);
  switch (self->scheme->layout) {
    case NBK_LAYOUT_BYTES: shape[layer->rank - 1] *= per_word / 4; break;
    case NBK_LAYOUT_MX_BLOCKS: shape[layer->rank - 1] *= 32; break;
    case NBK_LAYOUT_ROW_WORDS: return read_stored_shape(self);
    case NBK_LAYOUT_GPTQ_WORDS:
      shape[0] = codes->shape[1];
      shape[1] = codes->shape[0] * per_word;
      break;
    case NBK_LAYOUT_AWQ_WORDS:
      shape[0] = codes->shape[1] * per_word;
      shape[1] = codes->shape[0];
      break;
  }
  return NBK_OK;
}

// Scales in their usual order, but in another shape.
static bool is_reshaped(const nbk_layer *layer) {
  const nbk_safetensors_entry *scales = layer->parts[NBK_PART_SCALES];
  const int64_t *shape = scales->shape;
  // ModelOpt's blocks are [rows, 1, columns, 1].
  if (layer->rank == 2) {
    return scales->rank == 4 && shape[0] == layer->groups[0] && shape[2] == layer->groups[1] &&
           shape[1] * shape[3] == 1 && !nbk_is_transposed(layer->scheme);
  }
  // One for each column of an expert is [experts, N] as often as [experts, 1, N].
  return layer->group[0] == 0 && layer->group[1] == 1 && scales->rank >= 2 &&
         shape[0] == layer->shape[0] && shape[1] == layer->groups[1] &&
         scales->count == shape[0] * shape[1];
}

static nbk_status check_scales(const matcher *self) {
  nbk_layer *layer = self->layer;
  const nbk_scheme *scheme = self->scheme;
  NBK_TRY(require(self, NBK_PART_SCALES));
  if (scheme->scales == NBK_DTYPE_NONE) {
    NBK_TRY(check_factor_type(self, NBK_PART_SCALES));
  } else if (layer->parts[NBK_PART_SCALES]->dtype != scheme->scales) {
    NBK_TRY(
        check_type(self, NBK_PART_SCALES, scheme->scales == NBK_F8_E8M0 ? NBK_U8 : scheme->scales));
  }
  const bool flip = nbk_is_transposed(scheme);
  const int64_t shape[] = {layer->shape[0], layer->groups[flip], layer->groups[!flip]};
  layer->shares_scale =
      layer->rank == 3 && shape[1] * shape[2] == 1 && layer->parts[NBK_PART_SCALES]->count == 1;
  if (!layer->shares_scale && !is_reshaped(layer))
    NBK_TRY(check_shape(self, NBK_PART_SCALES, layer->rank, shape + 3 - layer->rank));
  if (!scheme->suffixes[NBK_PART_TENSOR_SCALE]) return NBK_OK;
  NBK_TRY(check_factor_type(self, NBK_PART_TENSOR_SCALE));
  return check_shape(self, NBK_PART_TENSOR_SCALE, 1, (int64_t[]){1});
}

static nbk_status check_unused_zeros(const matcher *self) {
  const nbk_safetensors_entry *zeros = self->layer->parts[NBK_PART_ZEROS];
  for (uint64_t i = 0; zeros && i < zeros->bytes; ++i) {
    // In words, zero bits would mean the lowest zero point, and no symmetric scheme writes them.
    if (((const uint8_t *)zeros->data)[i] == 0 && zeros->dtype != NBK_I32) continue;
    return NBK_BAD(self->path, "the config says symmetric, but \"%.200s\" holds zero points",
                   zeros->name);
  }
  return NBK_OK;
}

// A symmetric grid has its zero in the middle, whichever version of GPTQ the config names, and
// tools have written each version under the other's name.
static nbk_status check_centred_zeros(const matcher *self) {
  nbk_layer *layer = self->layer;
  const nbk_safetensors_entry *zeros = layer->parts[NBK_PART_ZEROS];
  const int32_t bits = self->scheme->codes == NBK_U4 ? 4 : 8;
  const uint32_t ones = UINT32_MAX / ((1U << bits) - 1);
  const uint32_t middles = ones << (bits - 1);
  const int64_t words = zeros->count / layer->groups[1];
  const int64_t padding = 32 * words - bits * layer->shape[0];
  bool exact = true;
  bool less_one = self->scheme->layout == NBK_LAYOUT_GPTQ_WORDS;
  for (int64_t i = 0; i < zeros->count && (exact || less_one); ++i) {
    const uint32_t used = UINT32_MAX >> (i % words == words - 1 ? padding : 0);
    exact &= ((nbk_word_at(zeros, i) ^ middles) & used) == 0;
    less_one &= ((nbk_word_at(zeros, i) ^ (middles - ones)) & used) == 0;
  }
  layer->zeros_less_one = less_one;
  if (exact || less_one) return NBK_OK;
  return NBK_BAD(
      self->path,
      "the config says symmetric, but the zero points in \"%.200s\" are not all %d; if "
      "they are right, set %s",
      zeros->name, 1 << (bits - 1),
      self->scheme->layout == NBK_LAYOUT_GPTQ_WORDS ? "sym to false" : "zero_point to true");
}

static nbk_status check_zeros(const matcher *self) {
  const nbk_layer *layer = self->layer;
  const nbk_scheme *scheme = self->scheme;
  if (!scheme->has_zeros) return check_unused_zeros(self);
  NBK_TRY(require(self, NBK_PART_ZEROS));
  // compressed-tensors packs zero points only for some strategies and versions.
  const bool flip = nbk_is_transposed(scheme);
  const bool packed = flip || (scheme->layout == NBK_LAYOUT_ROW_WORDS &&
                               layer->parts[NBK_PART_ZEROS]->dtype == NBK_I32);
  NBK_TRY(check_type(self, NBK_PART_ZEROS, packed ? NBK_I32 : NBK_I8));
  const int64_t shape[] = {nbk_div_ceil(layer->groups[0], packed ? nbk_codes_per_word(scheme) : 1),
                           layer->groups[1]};
  NBK_TRY(check_shape(self, NBK_PART_ZEROS, 2, (int64_t[]){shape[flip], shape[!flip]}));
  return scheme->zeros_centred ? check_centred_zeros(self) : NBK_OK;
}

static nbk_status check_group_index(const matcher *self) {
  nbk_layer *layer = self->layer;
  const nbk_safetensors_entry *index = layer->parts[NBK_PART_GROUP_INDEX];
  if (!index && !self->scheme->act_order) return NBK_OK;
  NBK_TRY(check_type(self, NBK_PART_GROUP_INDEX, NBK_I32));
  NBK_TRY(check_shape(self, NBK_PART_GROUP_INDEX, 1, &layer->shape[1]));
  const int64_t size = layer->group[1];
  for (int64_t k = 0; k < index->count; ++k) {
    const int32_t group = (int32_t)nbk_word_at(index, k);
    if (group < 0 || group >= layer->groups[1]) {
      return NBK_BAD(self->path,
                     "\"%.200s\" puts input %" PRId64 " in group %d, but there are %" PRId64
                     " groups",
                     index->name, k, group, layer->groups[1]);
    }
    layer->reordered |= size && group != k / size;
  }
  return NBK_OK;
}

static const nbk_safetensors_entry *find_part(const matcher *self,
                                              const nbk_safetensors_contents *stored,
                                              const char *suffix) {
  const split_name name = {self, suffix};
  return bsearch(&name, stored->tensors, (size_t)stored->tensor_count, sizeof *stored->tensors,
                 compare_name);
}

nbk_status nbk_match_layer(nbk_layer *layer, const char *path, const nbk_safetensors *checkpoint,
                           const nbk_scheme *scheme, const nbk_safetensors_entry *codes) {
  const nbk_safetensors_contents *stored = nbk_safetensors_list(checkpoint);
  const matcher self = {layer, scheme, path, codes->name,
                        (size_t)nbk_layer_name_bytes(scheme, codes)};
  *layer =
      (nbk_layer){.scheme = scheme, .parts = {codes}, .zeros_less_one = scheme->zeros_less_one};
  for (int part = NBK_PART_CODES + 1; part < NBK_PARTS; ++part) {
    if (scheme->suffixes[part])
      layer->parts[part] = find_part(&self, stored, scheme->suffixes[part]);
  }
  const char *const *alias = scheme->scale_aliases;
  for (; alias && *alias && !layer->parts[NBK_PART_SCALES]; ++alias)
    layer->parts[NBK_PART_SCALES] = find_part(&self, stored, *alias);
  NBK_TRY(find_shape(&self));
  for (int32_t axis = 0; axis < 2; ++axis) {
    const int64_t extent = layer->shape[layer->rank - 2 + axis];
    const int64_t size = scheme->group[axis];
    layer->group[axis] = size == NBK_HALVES ? nbk_div_ceil(extent, 2) : size;
    layer->groups[axis] = size ? nbk_div_ceil(extent, layer->group[axis]) : 1;
  }
  NBK_TRY(check_scales(&self));
  NBK_TRY(check_zeros(&self));
  return check_group_index(&self);
}
