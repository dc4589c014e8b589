// The config of compressed-tensors, which describes its schemes in parts rather than by name.
#include <inttypes.h>
#include <nibkern/tensor/quantized.h>

#include "cpp/io/scheme_readers.h"

// A zero point is looked for under every scheme, since older versions save one even if it is zero.
#define BYTE_NAMES {".weight", ".weight_scale", ".weight_zero_point"}
#define PACKED_NAMES ".weight_packed", ".weight_scale", ".weight_zero_point"
#define WORD_NAMES \
  {PACKED_NAMES, [NBK_PART_GROUP_INDEX] = ".weight_g_idx", [NBK_PART_SHAPE] = ".weight_shape"}

typedef struct known_format {
  const char *format;
  const char *type;
  nbk_scheme scheme;
} known_format;

// clang-format off
static const known_format formats[] = {
    {"pack-quantized", "int",
     {.name = "int4", .layout = NBK_LAYOUT_ROW_WORDS, .suffixes = WORD_NAMES, .codes = NBK_U4}},
    {"pack-quantized", "int",
     {.name = "int8", .layout = NBK_LAYOUT_ROW_WORDS, .suffixes = WORD_NAMES, .codes = NBK_U8}},
    {"int-quantized", "int", {.name = "int8", .suffixes = BYTE_NAMES, .codes = NBK_I8}},
    {"naive-quantized", "int", {.name = "int8", .suffixes = BYTE_NAMES, .codes = NBK_I8}},
    {"float-quantized", "float", {.name = "fp8", .suffixes = BYTE_NAMES, .codes = NBK_F8_E4M3}},
    {"naive-quantized", "float", {.name = "fp8", .suffixes = BYTE_NAMES, .codes = NBK_F8_E4M3}},
    {"nvfp4-pack-quantized", "float",
     {.name = "nvfp4", .suffixes = {PACKED_NAMES, ".weight_global_scale"}, .codes = NBK_F4_E2M1,
      .scales = NBK_F8_E4M3, .flags = NBK_QUANTIZED_DIVIDES}},
    {"mxfp4-pack-quantized", "float",
     {.name = "mxfp4", .suffixes = {PACKED_NAMES}, .codes = NBK_F4_E2M1, .scales = NBK_F8_E8M0}},
    {"mxfp8-quantized", "float",
     {.name = "mxfp8", .suffixes = BYTE_NAMES, .codes = NBK_F8_E4M3, .scales = NBK_F8_E8M0}},
};
// clang-format on

static nbk_status read_format(nbk_scheme *scheme, const nbk_quant_config *config,
                              const json_t *group, const json_t *weights) {
  // The package's own defaults.
  const char *format = "dense";
  const char *type = "int";
  int64_t bits = 8;
  NBK_TRY(nbk_read_word(&format, config, config->settings, "format"));
  NBK_TRY(nbk_read_word(&format, config, group, "format"));
  NBK_TRY(nbk_read_word(&type, config, weights, "type"));
  NBK_TRY(nbk_read_integer(&bits, config, weights, "num_bits"));
  for (size_t i = 0; i < sizeof formats / sizeof *formats; ++i) {
    *scheme = formats[i].scheme;
    if (nbk_is_word(format, formats[i].format) && nbk_is_word(type, formats[i].type) &&
        bits == nbk_dtype_bits(scheme->codes)) {
      return NBK_OK;
    }
  }
  return NBK_NOT_SUPPORTED(config,
                           "the compressed-tensors format \"%.40s\" with %" PRId64
                           "-bit %.20s weights is not supported",
                           format, bits, type);
}

static nbk_status read_strategy(int64_t group[2], const nbk_quant_config *config,
                                const json_t *weights) {
  int64_t size = 0;
  // Its owner allows 0 for none.
  const json_t *given = nbk_config_get(weights, "group_size");
  if (!json_is_number(given) || json_number_value(given) != 0)
    NBK_TRY(nbk_read_integer(&size, config, weights, "group_size"));
  const char *strategy = size > 0 ? "group" : size < 0 ? "channel" : "tensor";
  NBK_TRY(nbk_read_word(&strategy, config, weights, "strategy"));
  if (nbk_is_word(strategy, "tensor")) return NBK_OK;
  if (nbk_is_word(strategy, "block")) {
    NBK_TRY(nbk_read_block(group, config, weights, "block_structure"));
    if (group[0]) return NBK_OK;
    return NBK_BAD(config->path.text, "the strategy \"block\" needs a block_structure");
  }
  group[0] = 1;
  if (nbk_is_word(strategy, "channel")) return NBK_OK;
  if (!nbk_is_word(strategy, "group") && !nbk_is_word(strategy, "tensor_group")) {
    return NBK_NOT_SUPPORTED(config, "the weight strategy \"%.40s\" is not supported", strategy);
  }
  group[1] = size;
  if (size > 0) return NBK_OK;
  return NBK_BAD(config->path.text, "the strategy \"%s\" needs a positive group_size", strategy);
}

static nbk_status read_group(nbk_schemes *schemes, const nbk_quant_config *config, const char *name,
                             json_t *group) {
  if (!json_is_object(group)) {
    return NBK_NOT_SUPPORTED(
        config, "config_groups gives \"%.40s\" as a preset, which is not supported", name);
  }
  NBK_TRY(nbk_check_keys(config, group, NBK_WORDS("weights", "format")));
  json_t *weights = nbk_config_get(group, "weights");
  if (!weights) return NBK_OK;
  nbk_scheme scheme;
  bool symmetric = true;
  NBK_TRY(read_format(&scheme, config, group, weights));
  NBK_TRY(read_strategy(scheme.group, config, weights));
  NBK_TRY(nbk_check_keys(config, weights,
                         NBK_WORDS("type", "num_bits", "strategy", "group_size", "block_structure",
                                   "symmetric", "actorder")));
  NBK_TRY(nbk_read_flag(&symmetric, config, weights, "symmetric"));
  if (!symmetric && nbk_format_of(scheme.codes).kind == NBK_KIND_FLOAT) {
    return NBK_NOT_SUPPORTED(config, "%s with zero points is not supported", scheme.name);
  }
  scheme.has_zeros = !symmetric;
  // "weight" and "static" order only the calibration, and leave the groups in place.
  const json_t *order = nbk_config_get(weights, "actorder");
  scheme.act_order =
      json_is_true(order) || nbk_config_is(order, "group") || nbk_config_is(order, "dynamic");
  if (scheme.act_order && !scheme.suffixes[NBK_PART_GROUP_INDEX]) {
    return NBK_NOT_SUPPORTED(config, "actorder \"group\" is supported only for pack-quantized");
  }
  return nbk_add_scheme(schemes, config->path.text, &scheme);
}

nbk_status nbk_read_compressed_tensors(nbk_schemes *schemes, const nbk_quant_config *config) {
  const char *sparsity = "dense";
  NBK_TRY(nbk_read_word(&sparsity, config, nbk_config_get(config->settings, "sparsity_config"),
                        "format"));
  if (!nbk_is_word(sparsity, "dense")) {
    return NBK_NOT_SUPPORTED(config, "the sparsity format \"%.40s\" is not supported", sparsity);
  }
  // That leaves out transform_config, whose weights are right only for rotated inputs.
  NBK_TRY(nbk_check_keys(config, config->settings,
                         NBK_WORDS("config_groups", "format", "sparsity_config", "version")));
  // Only `nibkern quantize` leaves layers out by this pattern.
  const json_t *ignored = nbk_config_get(config->settings, "ignore");
  for (size_t i = 0; i < json_array_size(ignored); ++i)
    schemes->rest_is_plain |= nbk_config_is(json_array_get(ignored, i), "re:(?!.*[.][0-9].*[.])");
  json_t *groups = nbk_config_get(config->settings, "config_groups");
  for (void *at = json_object_iter(groups); at; at = json_object_iter_next(groups, at))
    NBK_TRY(read_group(schemes, config, json_object_iter_key(at), json_object_iter_value(at)));
  return NBK_OK;
}
