#include "cpp/io/quant_method.h"

#include "cpp/io/scheme_readers.h"

static nbk_status read_mxfp4(nbk_schemes *schemes, const nbk_quant_config *config) {
  NBK_TRY(nbk_check_keys(config, config->settings, NBK_WORDS(NULL)));
  nbk_scheme scheme = {.name = "mxfp4",
                       .layout = NBK_LAYOUT_MX_BLOCKS,
                       .suffixes = {"_blocks", "_scales"},
                       .codes = NBK_F4_E2M1,
                       .scales = NBK_F8_E8M0,
                       .group = {1, 32}};
  NBK_TRY(nbk_add_scheme(schemes, config->path.text, &scheme));
  // The names of gpt-oss's original files, which already end in "_weight".
  scheme.suffixes[NBK_PART_CODES] = ".blocks";
  scheme.suffixes[NBK_PART_SCALES] = ".scales";
  scheme.weight_suffix = "";
  return nbk_add_scheme(schemes, config->path.text, &scheme);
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
