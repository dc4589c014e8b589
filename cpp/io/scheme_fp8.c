// The configs of floating-point codes in bytes: fp8 as DeepSeek, transformers, vLLM, Mistral and
// GPTQModel write it, FBGEMM's, and ModelOpt's, which has fp4 too.
#include <nibkern/types/arithmetic.h>
#include <string.h>

#include "cpp/io/scheme_readers.h"

// Those that the code below does not read only repeat what the tensors' types and shapes show.
#define LAYER_KEYS                                                                              \
  "fmt", "format", "checkpoint_format", "qformat_weight", "weight_block_size",                  \
      "weight_scale_method", "weight_scale_semantics", "bits", "group_size", "sym", "desc_act", \
      "pack_dtype"
#define MODEL_KEYS                                                                        \
  LAYER_KEYS, "dynamic", "scale_fmt", "store_dtype", "expert_dtype", "weight_per_tensor", \
      "qscheme_weight", "block_size_out", "block_size_in", "use_ue8m0_for_qscales",       \
      "is_per_channel"

// All of these multiply, "_inv" or not.
static const char *const layer_scales[] = {".weight_scale", ".scale", ".qscale_weight", NULL};
static const char *const stack_scales[] = {"_scale", "_weight_scale", "_weight_scale_inv", NULL};

static nbk_scheme fp8(const char *scales, int64_t rows, int64_t columns) {
  return (nbk_scheme){.name = "fp8",
                      .suffixes = {".weight", scales},
                      .codes = NBK_F8_E4M3,
                      .group = {rows, columns}};
}

// The same for experts that are one parameter of their module, with no ".weight".
static nbk_scheme stacked(nbk_scheme scheme, const char *scales) {
  scheme.suffixes[NBK_PART_CODES] = scheme.weight_suffix = "";
  scheme.suffixes[NBK_PART_SCALES] = scales;
  if (scheme.scale_aliases) scheme.scale_aliases = stack_scales;
  return scheme;
}

static nbk_status add(nbk_schemes *schemes, const nbk_quant_config *config, nbk_scheme scheme) {
  return nbk_add_scheme(schemes, config->path.text, &scheme);
}

static nbk_status add_both(nbk_schemes *schemes, const nbk_quant_config *config,
                           nbk_scheme scheme) {
  NBK_TRY(add(schemes, config, scheme));
  return scheme.scales_divide ? NBK_OK : add(schemes, config, stacked(scheme, "_scale_inv"));
}

static nbk_status read_codes(nbk_dtype *codes, const nbk_quant_config *config,
                             const json_t *object) {
  static const struct {
    const char *name;
    nbk_dtype dtype;
  } formats[] = {{"e4m3", NBK_F8_E4M3},         {"e4m3fn", NBK_F8_E4M3},
                 {"e5m2", NBK_F8_E5M2},         {"e4m3fnuz", NBK_F8_E4M3FNUZ},
                 {"e5m2fnuz", NBK_F8_E5M2FNUZ}, {"fp8", NBK_F8_E4M3}};
  const char *const *key = NBK_WORDS("qformat_weight", "fmt", "checkpoint_format", "format");
  for (; *key; ++key) {
    const char *word = NULL;
    NBK_TRY(nbk_read_word(&word, config, object, *key));
    if (!word) continue;
    const char *prefix_end = strstr(word, "8_");  // Of "float8_" or "fp8_".
    size_t i = 0;
    while (!nbk_is_word(prefix_end ? prefix_end + 2 : word, formats[i].name)) {
      if (++i == sizeof formats / sizeof *formats)
        return NBK_NOT_SUPPORTED(config, "the fp8 %s \"%.40s\" is not supported", *key, word);
    }
    *codes = formats[i].dtype;
  }
  return NBK_OK;
}

// Changes `scheme` by the settings in `object`, and adds it.
static nbk_status add_fp8(nbk_schemes *schemes, const nbk_quant_config *config,
                          const json_t *object, nbk_scheme *scheme) {
  const char *method = NULL;
  const char *semantics = NULL;
  NBK_TRY(read_codes(&scheme->codes, config, object));
  NBK_TRY(nbk_read_choice(&method, config, object, "weight_scale_method",
                          NBK_WORDS("tensor", "row", "block")));
  NBK_TRY(
      nbk_read_choice(&semantics, config, object, "weight_scale_semantics", NBK_WORDS("inverse")));
  // Only GPTQModel writes either key, and its scales always divide.
  scheme->scales_divide |= method || semantics;
  scheme->scale_aliases = scheme->scales_divide ? NULL : layer_scales;
  if (method && !nbk_is_word(method, "block")) scheme->group[0] = scheme->group[1] = 0;
  NBK_TRY(nbk_read_block(scheme->group, config, object, "weight_block_size"));
  NBK_TRY(add_both(schemes, config, *scheme));
  if (scheme->group[0]) return NBK_OK;
  nbk_scheme other = *scheme;
  other.group[0] = 1;
  NBK_TRY(add_both(schemes, config, other));
  other.group[0] = NBK_HALVES;
  return other.scales_divide ? NBK_OK : add(schemes, config, stacked(other, "_scale_inv"));
}

// DeepSeek-V4 has experts of MXFP4 among layers of fp8, under the same names.
static nbk_status add_fp4_experts(nbk_schemes *schemes, const nbk_quant_config *config) {
  const char *type = "fp8";
  const char *const *types = NBK_WORDS("fp8", "fp4", "mxfp4");
  NBK_TRY(nbk_read_choice(&type, config, config->model, "expert_dtype", types));
  NBK_TRY(nbk_read_choice(&type, config, config->settings, "expert_dtype", types));
  NBK_TRY(nbk_read_choice(&type, config, config->settings, "store_dtype", types));
  if (nbk_is_word(type, "fp8")) return NBK_OK;
  nbk_scheme scheme = {.name = "mxfp4",
                       .suffixes = {".weight", ".weight_scale_inv"},
                       .scale_aliases = layer_scales,
                       .codes = NBK_F4_E2M1,
                       .group = {1, 32}};
  NBK_TRY(add(schemes, config, scheme));
  scheme.stored_codes = NBK_I8;
  return add_both(schemes, config, scheme);
}

nbk_status nbk_read_fp8(nbk_schemes *schemes, const nbk_quant_config *config) {
  json_t *settings = config->settings;
  NBK_TRY(nbk_check_keys(config, settings, NBK_WORDS(MODEL_KEYS)));
  nbk_scheme base = fp8(".weight_scale_inv", 0, 0);
  if (nbk_is_word(config->method, "mxfp8")) base = fp8(".weight_scale_inv", 1, 32);
  const char *word = "";
  NBK_TRY(nbk_read_choice(&word, config, settings, "scale_fmt", NBK_WORDS("float", "ue8m0")));
  NBK_TRY(nbk_read_word(&word, config, settings, "qscheme_weight"));
  if (nbk_is_word(word, "block")) {
    NBK_TRY(nbk_read_integer(&base.group[0], config, settings, "block_size_out"));
    NBK_TRY(nbk_read_integer(&base.group[1], config, settings, "block_size_in"));
    if (base.group[0] < 1 || base.group[1] < 1)
      return NBK_BAD(config->path.text, "blocks need a positive block_size_out and block_size_in");
  }
  NBK_TRY(add_fp8(schemes, config, settings, &base));
  json_t *layers;
  NBK_TRY(nbk_read_table(&layers, config, settings, "dynamic"));
  for (void *at = json_object_iter(layers); at; at = json_object_iter_next(layers, at)) {
    nbk_scheme own = base;
    NBK_TRY(nbk_check_keys(config, json_object_iter_value(at), NBK_WORDS(LAYER_KEYS)));
    NBK_TRY(add_fp8(schemes, config, json_object_iter_value(at), &own));
  }
  return add_fp4_experts(schemes, config);
}

// The stacks that these tools quantize whole are [experts, K, N], so an output is a column.
static nbk_status add_by_output(nbk_schemes *schemes, const nbk_quant_config *config,
                                const char *stack_suffix) {
  NBK_TRY(add(schemes, config, fp8(".weight_scale", 1, 0)));
  return add(schemes, config, stacked(fp8(NULL, 0, 1), stack_suffix));
}

nbk_status nbk_read_fbgemm(nbk_schemes *schemes, const nbk_quant_config *config) {
  NBK_TRY(nbk_check_keys(config, config->settings, NBK_WORDS(NULL)));
  return add_by_output(schemes, config, "_scale");
}

static nbk_status add_modelopt(nbk_schemes *schemes, const nbk_quant_config *config,
                               const json_t *object) {
  const char *algorithm = NULL;
  int64_t size = 0;
  NBK_TRY(nbk_read_word(&algorithm, config, object, "quant_algo"));
  // Then only the KV cache is quantized, or each layer names its own.
  if (!algorithm || nbk_is_word(algorithm, "MIXED_PRECISION")) return NBK_OK;
  if (nbk_is_word(algorithm, "FP8")) {
    NBK_TRY(add(schemes, config, fp8(".weight_scale", 0, 0)));
    return add(schemes, config, stacked(fp8(NULL, 0, 0), "_weight_scale"));
  }
  if (nbk_is_word(algorithm, "FP8_PER_CHANNEL_PER_TOKEN"))
    return add_by_output(schemes, config, "_weight_scale");
  NBK_TRY(nbk_read_integer(&size, config, object, "group_size"));
  if (nbk_is_word(algorithm, "FP8_PB_WO")) {
    size = size > 0 ? size : 128;
    return add(schemes, config, fp8(".weight_scale", size, size));
  }
  nbk_scheme scheme = fp8(".weight_scale", 1, 32);
  if (nbk_is_word(algorithm, "MXFP8")) {
    scheme.name = "mxfp8";
    scheme.scales = NBK_F8_E8M0;
    return add(schemes, config, scheme);
  }
  if (!nbk_is_word(algorithm, "NVFP4") && !nbk_is_word(algorithm, "W4A16_NVFP4") &&
      !nbk_is_word(algorithm, "NVFP4_AWQ")) {
    return NBK_NOT_SUPPORTED(config,
                             "ModelOpt's quant_algo \"%.40s\" is not supported; FP8, FP8_PB_WO, "
                             "FP8_PER_CHANNEL_PER_TOKEN, MXFP8, NVFP4, NVFP4_AWQ, W4A16_NVFP4 and "
                             "a MIXED_PRECISION of those are",
                             algorithm);
  }
  scheme.name = "nvfp4";
  scheme.suffixes[NBK_PART_TENSOR_SCALE] = ".weight_scale_2";
  scheme.codes = NBK_F4_E2M1;
  scheme.scales = NBK_F8_E4M3;
  scheme.group[1] = size ? nbk_max(size, 0) : 16;
  return add(schemes, config, scheme);
}

nbk_status nbk_read_modelopt(nbk_schemes *schemes, const nbk_quant_config *config) {
  // config_groups and quant_type repeat quant_algo in other tools' words.
  const char *const *used = NBK_WORDS("quant_algo", "group_size", "pre_quant_scale",
                                      "quantized_layers", "config_groups", "quant_type");
  json_t *layers;
  NBK_TRY(add_modelopt(schemes, config, config->settings));
  NBK_TRY(nbk_check_keys(config, config->settings, used));
  NBK_TRY(nbk_read_table(&layers, config, config->settings, "quantized_layers"));
  for (void *at = json_object_iter(layers); at; at = json_object_iter_next(layers, at)) {
    NBK_TRY(add_modelopt(schemes, config, json_object_iter_value(at)));
    NBK_TRY(nbk_check_keys(config, json_object_iter_value(at), used));
  }
  return NBK_OK;
}
