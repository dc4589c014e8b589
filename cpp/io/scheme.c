#include <string.h>

#include "cpp/io/settings.h"

static bool same_text(const char *a, const char *b) { return a && b ? strcmp(a, b) == 0 : a == b; }

static bool same_scheme(const nbk_scheme *a, const nbk_scheme *b) {
  for (int part = 0; part < NBK_PARTS; ++part) {
    if (!same_text(a->suffixes[part], b->suffixes[part])) return false;
  }
  return same_text(a->name, b->name) && a->scale_aliases == b->scale_aliases &&
         a->codes == b->codes && a->stored_codes == b->stored_codes && a->group[0] == b->group[0] &&
         a->group[1] == b->group[1] && a->scales_divide == b->scales_divide &&
         a->has_zeros == b->has_zeros && a->zeros_less_one == b->zeros_less_one &&
         a->zeros_centred == b->zeros_centred && a->act_order == b->act_order;
}

nbk_status nbk_add_scheme(nbk_schemes *schemes, const nbk_quant_config *config,
                          const nbk_scheme *scheme) {
  for (int32_t i = 0; i < schemes->count; ++i) {
    if (same_scheme(&schemes->items[i], scheme)) return NBK_OK;
  }
  if (schemes->count == NBK_MOST_SCHEMES) {
    return NBK_FAIL(NBK_TOO_LARGE, config->path.text, "there are over %d different schemes",
                    NBK_MOST_SCHEMES);
  }
  schemes->items[schemes->count++] = *scheme;
  return NBK_OK;
}

static nbk_status read_mxfp4(nbk_schemes *schemes, const nbk_quant_config *config) {
  NBK_TRY(nbk_check_keys(config, config->settings, NBK_WORDS(NULL)));
  nbk_scheme scheme = {.name = "mxfp4",
                       .layout = NBK_LAYOUT_MX_BLOCKS,
                       .suffixes = {"_blocks", "_scales"},
                       .codes = NBK_F4_E2M1,
                       .scales = NBK_F8_E8M0,
                       .group = {1, 32}};
  NBK_TRY(nbk_add_scheme(schemes, config, &scheme));
  // The names of gpt-oss's original files, which already end in "_weight".
  scheme.suffixes[NBK_PART_CODES] = ".blocks";
  scheme.suffixes[NBK_PART_SCALES] = ".scales";
  scheme.weight_suffix = "";
  return nbk_add_scheme(schemes, config, &scheme);
}

nbk_status nbk_read_schemes(nbk_schemes *schemes, const nbk_quant_config *config) {
  static const struct {
    const char *name;
    nbk_status (*read)(nbk_schemes *schemes, const nbk_quant_config *config);
  } methods[] = {
      {"gptq", nbk_read_gptq},
      {"awq", nbk_read_awq},
      {"auto-round", nbk_read_auto_round},
      {"intel/auto-round", nbk_read_auto_round},
      {"compressed-tensors", nbk_read_compressed_tensors},
      {"fp8", nbk_read_fp8},
      {"mxfp8", nbk_read_fp8},
      {"fbgemm_fp8", nbk_read_fbgemm},
      {"modelopt", nbk_read_modelopt},
      {"modelopt_fp4", nbk_read_modelopt},
      {"modelopt_mixed", nbk_read_modelopt},
      {"mxfp4", read_mxfp4},
  };
  for (size_t i = 0; i < sizeof methods / sizeof *methods; ++i) {
    if (nbk_is_word(config->method, methods[i].name)) return methods[i].read(schemes, config);
  }
  return NBK_NOT_SUPPORTED(config,
                           "the quant_method \"%.40s\" is not supported; gptq, awq, auto-round, "
                           "compressed-tensors, fp8, mxfp8, fbgemm_fp8, modelopt and mxfp4 are",
                           config->method);
}
