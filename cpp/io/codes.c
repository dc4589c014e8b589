#include "cpp/io/codes.h"

#include <nibkern/types/arithmetic.h>
#include <string.h>

#include "cpp/io/safetensors_index.h"

enum {
  NEIGHBOURS = 16,  // A module's own tensors sort next to each other, and are fewer than this.
  SAMPLE = 4096,    // Elements that tell a mask or an index from codes.
};

static bool is_float(nbk_dtype dtype) { return nbk_format_of(dtype).kind == NBK_KIND_FLOAT; }

static bool is_integer(nbk_dtype dtype) { return dtype != NBK_DTYPE_NONE && !is_float(dtype); }

bool nbk_can_be_codes(nbk_dtype dtype) {
  return is_integer(dtype) || (is_float(dtype) && nbk_dtype_bits(dtype) <= 8);
}

// What follows the name of its module.
static const char *leaf(const nbk_safetensors_entry *tensor) {
  const char *dot = strrchr(tensor->name, '.');
  return dot ? dot + 1 : tensor->name;
}

static bool names_a_scale(const nbk_safetensors_entry *tensor) {
  return strcasestr(tensor->name, "scale") != NULL;
}

static bool is_weight(const nbk_safetensors_entry *tensor) {
  return tensor->rank >= 2 && nbk_ends_with(tensor->name, "weight");
}

// A mask is bytes of 0 and 1. An index leaves its top byte unused, which packed codes fill.
static bool is_mask_or_index(const nbk_safetensors_entry *tensor) {
  const int64_t width = nbk_dtype_bits(tensor->dtype) / 8;
  const uint8_t *top = (const uint8_t *)tensor->data + width - 1;
  for (int64_t i = 0; i < nbk_min(tensor->count, SAMPLE); ++i, top += width) {
    if (*top != 0 && *top != (width == 1 ? 1 : 0xFF)) return false;
  }
  return true;
}

// What lies beside a tensor in its module.
typedef struct neighbours {
  const nbk_safetensors_entry *weight;
  bool scale;      // Something smaller that is called a scale, and named after it.
  bool extension;  // Something smaller that could be one, and is named after it.
  bool sibling;    // The same under any name but "weight" and "bias".
} neighbours;

static neighbours find_neighbours(const nbk_safetensors_contents *stored,
                                  const nbk_safetensors_entry *tensor) {
  const size_t module = (size_t)(leaf(tensor) - tensor->name);
  const size_t bytes = strlen(tensor->name);
  const int64_t at = tensor - stored->tensors;
  const int64_t end = nbk_min(at + NEIGHBOURS, stored->tensor_count);
  neighbours found = {0};
  for (int64_t i = nbk_max(at - NEIGHBOURS, 0); i < end; ++i) {
    const nbk_safetensors_entry *other = &stored->tensors[i];
    if (i == at || strncmp(other->name, tensor->name, module) != 0) continue;
    const char *rest = other->name + module;
    if (strcmp(rest, "weight") == 0) found.weight = other;
    const bool is_scale = strcasestr(rest, "scale") != NULL;
    if (other == found.weight || strcmp(rest, "bias") == 0 || other->count >= tensor->count ||
        (!is_scale && !is_float(other->dtype))) {
      continue;
    }
    const bool extends = strncmp(other->name, tensor->name, bytes) == 0 &&
                         (other->name[bytes] == '_' || other->name[bytes] == '.');
    found.scale |= extends && is_scale;
    found.extension |= extends;
    // Outside any module, a file's tensors need have nothing to do with each other.
    found.sibling |= !strchr(rest, '.') && (module > 0 || is_scale);
  }
  return found;
}

// GGUF calls every tensor a weight, also a table such as that of each token's experts.
static bool is_lookup_table(const nbk_safetensors_contents *stored,
                            const nbk_safetensors_entry *tensor) {
  if ((tensor->dtype != NBK_I32 && tensor->dtype != NBK_I64) || !is_mask_or_index(tensor))
    return false;
  const neighbours beside = find_neighbours(stored, tensor);
  return !beside.extension && !beside.sibling;
}

// As opposed to a buffer, which a cast leaves in its own type. Bytes may be exponents of scales.
static bool is_parameter(const nbk_safetensors_contents *stored,
                         const nbk_safetensors_entry *tensor) {
  if (!is_integer(tensor->dtype)) return is_float(tensor->dtype);
  if (is_weight(tensor)) return !is_lookup_table(stored, tensor);
  if (nbk_dtype_bits(tensor->dtype) != 8) return false;
  return strcasestr(leaf(tensor), "scale") ||
         (tensor->dtype == NBK_U8 && leaf(tensor) != tensor->name &&
          find_neighbours(stored, tensor).weight && !is_mask_or_index(tensor));
}

nbk_survey nbk_survey_tensors(const nbk_safetensors_contents *stored) {
  nbk_survey survey = {.stored = stored};
  bool has_norm = false;
  bool has_weight_scale = false;
  for (int64_t i = 0; i < stored->tensor_count; ++i) {
    const nbk_safetensors_entry *tensor = &stored->tensors[i];
    survey.names_a_scale |= names_a_scale(tensor);
    has_weight_scale |= nbk_is_weight_scale(tensor, true);
    has_norm |= tensor->rank == 1 && nbk_can_be_codes(tensor->dtype) &&
                nbk_ends_with(tensor->name, "norm.weight");
    if (survey.is_mixed || !is_parameter(stored, tensor)) continue;
    survey.is_mixed = survey.cast && survey.cast != tensor->dtype;
    survey.cast = survey.is_mixed ? NBK_DTYPE_NONE : tensor->dtype;
  }
  survey.is_whole_cast = nbk_can_be_codes(survey.cast) && has_norm && !has_weight_scale;
  return survey;
}

// The schemes whose tensors may all be integers of one type, and so look like a cast.
static bool has_packed_name(const nbk_safetensors_entry *tensor) {
  const char *name = leaf(tensor);
  return strcmp(name, "qweight") == 0 || strcmp(name, "qzeros") == 0 ||
         strcmp(name, "weight_packed") == 0 ||
         (tensor->dtype == NBK_U8 &&
          (nbk_ends_with(tensor->name, "_blocks") || nbk_ends_with(tensor->name, ".blocks")));
}

bool nbk_holds_codes(const nbk_survey *survey, const nbk_safetensors_entry *tensor, bool declared) {
  if (!nbk_can_be_codes(tensor->dtype) || tensor->count == 0) return false;
  if (is_integer(tensor->dtype) && has_packed_name(tensor)) return true;
  // A cast to integers leaves no floats, so without parameters there is no sign of codes either.
  if (!declared && !survey->is_mixed && (!survey->cast || tensor->dtype == survey->cast))
    return false;
  if (is_weight(tensor)) return !is_lookup_table(survey->stored, tensor);
  const neighbours beside = find_neighbours(survey->stored, tensor);
  if (beside.scale && nbk_dtype_bits(tensor->dtype) <= 32 && tensor->rank >= 2) return true;
  const bool is_matrix = tensor->rank >= 2 && tensor->count > 1;
  if (is_float(tensor->dtype)) {
    const bool in_module = leaf(tensor) != tensor->name;
    return beside.extension || beside.sibling ||
           (is_matrix && (declared || in_module || survey->names_a_scale));
  }
  const bool has_plain_weight = beside.weight && !nbk_can_be_codes(beside.weight->dtype);
  const bool has_sign = declared || beside.extension || (beside.sibling && !has_plain_weight) ||
                        (tensor->dtype == NBK_I8 && survey->names_a_scale);
  return is_matrix && has_sign && nbk_dtype_bits(tensor->dtype) <= 32 && !is_mask_or_index(tensor);
}

bool nbk_is_weight_scale(const nbk_safetensors_entry *tensor, bool declared) {
  static const char *const suffixes[] = {
      ".weight_scale",  ".weight_scale_2", ".weight_zero_point", ".weight_global_scale",
      ".weight.absmax", ".qscale_weight",  "_scale_inv",         ".SCB"};
  for (size_t i = 0; i < sizeof suffixes / sizeof *suffixes; ++i) {
    if (nbk_ends_with(tensor->name, suffixes[i])) return true;
  }
  // Plain models have scales too, but not matrices of them.
  const char *name = leaf(tensor);
  return declared && strstr(name, "scale") &&
         (strstr(name, "weight") ||
          (tensor->rank == 2 && (strcmp(name, "scale") == 0 || strcmp(name, "scales") == 0)));
}
