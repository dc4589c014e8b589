// The configs of GPTQ, AWQ and auto-round, which pack integers into words and share most keys.
#include <inttypes.h>
#include <nibkern/types/arithmetic.h>
#include <string.h>

#include "cpp/io/scheme_readers.h"

#define LAYER_KEYS                                                                         \
  "bits", "w_bit", "wbits", "group_size", "q_group_size", "desc_act", "sym", "zero_point", \
      "data_type", "pack_dtype"
#define MODEL_KEYS                                                                            \
  LAYER_KEYS, "format", "checkpoint_format", "version", "is_marlin_format", "packing_format", \
      "pack_method", "dynamic", "extra_config"

typedef enum packing { GPTQ_V1, GPTQ_V2, AWQ } packing;

typedef struct grid {
  packing packing;
  int64_t bits;
  int64_t group_size;
  bool act_order;
  bool symmetric;
} grid;

static nbk_status read_grid(grid *out, const nbk_quant_config *config, const json_t *object) {
  const char *const *bits = NBK_WORDS("wbits", "w_bit", "bits");
  for (; *bits; ++bits) NBK_TRY(nbk_read_integer(&out->bits, config, object, *bits));
  NBK_TRY(nbk_read_integer(&out->group_size, config, object, "q_group_size"));
  NBK_TRY(nbk_read_integer(&out->group_size, config, object, "group_size"));
  NBK_TRY(nbk_read_flag(&out->act_order, config, object, "desc_act"));
  // transformers writes sym: true into every AWQ config, whatever its zero points are.
  if (!nbk_is_word(config->method, "awq"))
    NBK_TRY(nbk_read_flag(&out->symmetric, config, object, "sym"));
  bool zero_point = !out->symmetric;
  NBK_TRY(nbk_read_flag(&zero_point, config, object, "zero_point"));
  out->symmetric = !zero_point;
  return NBK_OK;
}

static nbk_status add_grid(nbk_schemes *schemes, const nbk_quant_config *config,
                           const json_t *object, const grid *self) {
  const bool is_awq = self->packing == AWQ;
  const char *name = is_awq ? "AWQ" : "GPTQ";
  const char *word;
  NBK_TRY(
      nbk_read_choice(&word, config, object, "data_type", NBK_WORDS("int", "int_sym", "int_asym")));
  NBK_TRY(nbk_read_choice(&word, config, object, "pack_dtype", NBK_WORDS("int32")));
  if (!self->bits || !self->group_size) {
    return NBK_BAD(config->path.text, "the %s config has no %s", name,
                   self->bits ? "group_size" : "bits");
  }
  if (self->bits != 4 && (self->bits != 8 || is_awq)) {
    return NBK_NOT_SUPPORTED(config, "%s with %" PRId64 " bits is not supported; %s", name,
                             self->bits, is_awq ? "4 is" : "4 and 8 are");
  }
  const char *gptq_name = self->bits == 4 ? "gptq-int4" : "gptq-int8";
  const nbk_scheme scheme = {.name = is_awq ? "awq-int4" : gptq_name,
                             .layout = is_awq ? NBK_LAYOUT_AWQ_WORDS : NBK_LAYOUT_GPTQ_WORDS,
                             .suffixes = {".qweight", ".scales", ".qzeros",
                                          [NBK_PART_GROUP_INDEX] = is_awq ? NULL : ".g_idx"},
                             .codes = self->bits == 4 ? NBK_U4 : NBK_U8,
                             .group = {1, nbk_max(self->group_size, 0)},
                             .has_zeros = true,
                             .zeros_less_one = self->packing == GPTQ_V1,
                             .zeros_centred = self->symmetric,
                             .act_order = !is_awq && self->act_order && self->group_size > 0};
  return nbk_add_scheme(schemes, config->path.text, &scheme);
}

static nbk_status add_overrides(nbk_schemes *schemes, const nbk_quant_config *config,
                                const char *key, const grid *base) {
  json_t *layers;
  NBK_TRY(nbk_read_table(&layers, config, config->settings, key));
  for (void *at = json_object_iter(layers); at; at = json_object_iter_next(layers, at)) {
    json_t *layer = json_object_iter_value(at);
    grid own = *base;
    NBK_TRY(read_grid(&own, config, layer));
    // GPTQModel's and auto-round's ways to leave layers unquantized.
    if (strncmp(json_object_iter_key(at), "-:", 2) == 0 || own.bits >= 16) continue;
    NBK_TRY(nbk_check_keys(config, layer, NBK_WORDS(LAYER_KEYS)));
    NBK_TRY(add_grid(schemes, config, layer, &own));
  }
  return NBK_OK;
}

static nbk_status add_all(nbk_schemes *schemes, const nbk_quant_config *config, packing packed) {
  grid base = {.packing = packed};
  bool is_marlin = false;
  NBK_TRY(nbk_read_flag(&is_marlin, config, config->settings, "is_marlin_format"));
  if (is_marlin) return NBK_NOT_SUPPORTED(config, "the format \"marlin\" is not supported");
  // Quark's word for AWQ's order of the codes in a word.
  const char *order;
  NBK_TRY(nbk_read_choice(&order, config, config->settings, "pack_method",
                          NBK_WORDS(packed == AWQ ? "reorder" : "order")));
  NBK_TRY(nbk_check_keys(config, config->settings, NBK_WORDS(MODEL_KEYS)));
  NBK_TRY(read_grid(&base, config, config->settings));
  NBK_TRY(add_grid(schemes, config, config->settings, &base));
  NBK_TRY(add_overrides(schemes, config, "dynamic", &base));
  return add_overrides(schemes, config, "extra_config", &base);
}

// auto-round names the packing after the tool that it took it from.
static const char *format_of_packing(const char *name) {
  if (nbk_is_word(name, "auto_round") || nbk_is_word(name, "auto_round:gptqmodel"))
    return "gptq_v2";
  if (nbk_is_word(name, "auto_round:auto_gptq") || nbk_is_word(name, "auto_round:gptq"))
    return "gptq";
  if (nbk_is_word(name, "auto_round:auto_awq") || nbk_is_word(name, "auto_round:awq"))
    return "gemm";
  return name;
}

// Four keys can name the layout, and loaders differ on which of them counts.
static nbk_status read_format(const char **format, const nbk_quant_config *config) {
  const char *const *key = NBK_WORDS("format", "checkpoint_format", "version", "packing_format");
  for (const char *first = NULL; *key; ++key) {
    const char *word = NULL;
    NBK_TRY(nbk_read_word(&word, config, config->settings, *key));
    if (!word || nbk_is_word(word, "auto")) continue;
    if (first && !nbk_is_word(format_of_packing(word), *format)) {
      return NBK_BAD(config->path.text, "%s and %s name different layouts; make them agree", first,
                     *key);
    }
    first = *key;
    *format = format_of_packing(word);
  }
  return NBK_OK;
}

static nbk_status add_gptq(nbk_schemes *schemes, const nbk_quant_config *config,
                           const char *format) {
  if (nbk_is_word(format, "gptq")) return add_all(schemes, config, GPTQ_V1);
  if (nbk_is_word(format, "gptq_v2")) return add_all(schemes, config, GPTQ_V2);
  return NBK_NOT_SUPPORTED(config, "the %.40s format \"%.60s\" is not supported", config->method,
                           format);
}

nbk_status nbk_read_gptq(nbk_schemes *schemes, const nbk_quant_config *config) {
  const char *format = "gptq";
  NBK_TRY(read_format(&format, config));
  return add_gptq(schemes, config, format);
}

nbk_status nbk_read_awq(nbk_schemes *schemes, const nbk_quant_config *config) {
  const char *version = "gemm";
  const char *backend = "";
  NBK_TRY(read_format(&version, config));
  NBK_TRY(nbk_read_word(&backend, config, config->settings, "backend"));
  if (nbk_is_word(backend, "llm-awq")) version = backend;
  if (nbk_is_word(version, "gemm")) return add_all(schemes, config, AWQ);
  return NBK_NOT_SUPPORTED(config, "the AWQ version \"%.40s\" is not supported; gemm is", version);
}

nbk_status nbk_read_auto_round(nbk_schemes *schemes, const nbk_quant_config *config) {
  // Before it had packing_format, it named the packing and a kernel together as its backend.
  const char *format = "gptq";
  const char *backend = "";
  NBK_TRY(nbk_read_word(&backend, config, config->settings, "backend"));
  if (strstr(backend, "awq")) {
    format = "gemm";
  } else if (strstr(backend, "gptqmodel") ||
             (strstr(backend, "round") && !strstr(backend, "gptq"))) {
    format = backend;
  }
  NBK_TRY(read_format(&format, config));
  return nbk_is_word(format, "gemm") ? add_all(schemes, config, AWQ)
                                     : add_gptq(schemes, config, format);
}
