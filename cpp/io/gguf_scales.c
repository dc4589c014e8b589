#include "cpp/io/gguf_scales.h"

#include <nibkern/types/scalar.h>
#include <stdlib.h>
#include <string.h>

// A name in two pieces.
typedef struct joined_name {
  const char *stem;
  size_t stem_bytes;
  const char *suffix;
} joined_name;

static int name_order(const void *wanted, const void *element) {
  const joined_name *name = wanted;
  const char *other = (*(nbk_gguf_record *const *)element)->entry.name;
  const int order = strncmp(name->stem, other, name->stem_bytes);
  return order ? order : strcmp(name->suffix, other + name->stem_bytes);
}

static const char *last_word(const nbk_gguf_entry *entry) {
  const char *dot = strrchr(entry->name, '.');
  return dot ? dot + 1 : "";
}

// `input_scale` is for an engine that quantizes activations, and leaves the weight as it is.
static bool names_a_scale(const nbk_gguf_entry *entry) {
  return strstr(last_word(entry), "scale") && strcmp(last_word(entry), "input_scale") != 0;
}

// For "X.scale", that is "X.weight" or else "X".
static nbk_gguf_record *find_weight(nbk_gguf_record **records, int64_t count,
                                    const nbk_gguf_entry *scale) {
  static const char *const suffixes[] = {".weight", ""};
  if (!names_a_scale(scale)) return NULL;
  for (size_t i = 0; i < sizeof suffixes / sizeof *suffixes; ++i) {
    const joined_name name = {scale->name, (size_t)(last_word(scale) - 1 - scale->name),
                              suffixes[i]};
    nbk_gguf_record **found =
        bsearch(&name, records, (size_t)count, sizeof(nbk_gguf_record *), name_order);
    if (found && !names_a_scale(&(*found)->entry)) return *found;
  }
  return NULL;
}

static bool is_factor(nbk_dtype dtype) {
  return dtype == NBK_F32 || dtype == NBK_F16 || dtype == NBK_BF16;
}

static bool has_one_for_each_matrix(const nbk_gguf_entry *scale, const nbk_gguf_entry *weight) {
  return scale->count == 1 || (weight->rank == 3 && scale->count == weight->shape[0]);
}

// Returns whether the scale is now part of the weight.
static bool attach(nbk_gguf_record *weight, const nbk_gguf_entry *scale) {
  const nbk_dtype stored = weight->type ? weight->type->dtype : NBK_DTYPE_NONE;
  const bool fits = has_one_for_each_matrix(scale, &weight->entry);
  // Floats need no scale, so one of another shape is a parameter of its own, as a norm is. That of
  // Gemma 4's router multiplies the layer's input.
  if (!fits && stored && nbk_format_of(stored).kind == NBK_KIND_FLOAT) return false;
  weight->entry.dtype = NBK_DTYPE_NONE;
  if (fits && strcmp(last_word(scale), "scale") == 0 && is_factor(scale->dtype) &&
      (!stored || is_factor(stored)) && !weight->entry.scale) {
    weight->entry.scale = scale;
    return true;
  }
  weight->unapplied = scale->name;
  return false;
}

int64_t nbk_gguf_attach_scales(nbk_gguf_record **records, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    nbk_gguf_record *weight = find_weight(records, count, &records[i]->entry);
    records[i]->is_attached = weight && attach(weight, &records[i]->entry);
  }
  int64_t kept = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (!records[i]->is_attached) records[kept++] = records[i];
  }
  return kept;
}

NBK_INLINE float read_as(nbk_dtype dtype, const uint8_t *data, int64_t index) {
  const nbk_format format = nbk_format_of(dtype);
  uint32_t code = 0;
  memcpy(&code, data + index * (format.bits / 8), (size_t)format.bits / 8);
  return nbk_decode(format, code);
}

// The cases let the codec fold down to each format.
NBK_INLINE float read_factor(nbk_dtype dtype, const void *data, int64_t index) {
  switch (dtype) {
    case NBK_F16: return read_as(NBK_F16, data, index);
    case NBK_BF16: return read_as(NBK_BF16, data, index);
    case NBK_F8_E4M3: return read_as(NBK_F8_E4M3, data, index);
    case NBK_F8_E8M0: return read_as(NBK_F8_E8M0, data, index);
    default: return read_as(NBK_F32, data, index);
  }
}

float nbk_gguf_scale_at(const nbk_gguf_entry *scale, int64_t index) {
  return read_factor(scale->dtype, scale->data, index);
}

// Backwards, so that each factor is read before a wider one covers it.
void nbk_gguf_fold_scale(float *out, const void *in, nbk_dtype dtype, int64_t count,
                         const nbk_gguf_entry *scale, int64_t first, int64_t each) {
  for (int64_t end = count; end > 0; end -= each) {
    const float times = nbk_gguf_scale_at(scale, first + end / each - 1);
    for (int64_t i = end - 1; i >= end - each; --i) out[i] = read_factor(dtype, in, i) * times;
  }
}
