#include "cpp/io/scheme.h"

#include <inttypes.h>
#include <nibkern/types/arithmetic.h>
#include <strings.h>

#include "cpp/io/settings.h"

// Exporters differ in case: AWQ's version is "GEMM" as often as "gemm".
static bool is(const char *word, const char *wanted) { return strcasecmp(word, wanted) == 0; }

typedef struct gptq_settings {
  int64_t bits;
  int64_t group_size;
  bool act_order;
  const char *format;
} gptq_settings;

static nbk_status add_gptq(nbk_schemes *schemes, const nbk_config *config, const json_t *object,
                           gptq_settings *gptq) {
  NBK_TRY(nbk_read_integer(&gptq->bits, config, object, "bits"));
  NBK_TRY(nbk_read_integer(&gptq->group_size, config, object, "group_size"));
  NBK_TRY(nbk_read_flag(&gptq->act_order, config, object, "desc_act"));
  if (!gptq->bits || !gptq->group_size) {
    return NBK_BAD(config->path.text, "the GPTQ config has no %s",
                   gptq->bits ? "group_size" : "bits");
  }
  if (gptq->bits != 4 && gptq->bits != 8) {
    return NBK_NOT_SUPPORTED(config, "GPTQ with %" PRId64 " bits is not supported; 4 and 8 are",
                             gptq->bits);
  }
  const nbk_scheme scheme = {
      .name = gptq->bits == 4 ? "gptq-int4" : "gptq-int8",
      .layout = NBK_LAYOUT_GPTQ_WORDS,
      .suffixes = {".qweight", ".scales", ".qzeros", [NBK_PART_GROUP_INDEX] = ".g_idx"},
      .codes = gptq->bits == 4 ? NBK_U4 : NBK_U8,
      .group = {1, nbk_max(gptq->group_size, 0)},
      .has_zeros = true,
      .zeros_less_one = is(gptq->format, "gptq"),
      .act_order = gptq->act_order && gptq->group_size > 0};
  return nbk_add_scheme(schemes, config, &scheme);
}

static nbk_status read_gptq(nbk_schemes *schemes, const nbk_config *config) {
  gptq_settings gptq = {.format = "gptq"};
  bool is_marlin = false;
  NBK_TRY(nbk_read_word(&gptq.format, config, config->settings, "format"));
  NBK_TRY(nbk_read_word(&gptq.format, config, config->settings, "checkpoint_format"));
  NBK_TRY(nbk_read_flag(&is_marlin, config, config->settings, "is_marlin_format"));
  if (is_marlin) gptq.format = "marlin";
  if (!is(gptq.format, "gptq") && !is(gptq.format, "gptq_v2")) {
    return NBK_NOT_SUPPORTED(
        config, "the GPTQ format \"%.40s\" is not supported; gptq and gptq_v2 are", gptq.format);
  }
  NBK_TRY(add_gptq(schemes, config, config->settings, &gptq));
  // GPTQModel's overrides for some layers.
  json_t *dynamic = nbk_config_get(config->settings, "dynamic");
  for (void *at = json_object_iter(dynamic); at; at = json_object_iter_next(dynamic, at)) {
    gptq_settings overridden = gptq;
    NBK_TRY(add_gptq(schemes, config, json_object_iter_value(at), &overridden));
  }
  return NBK_OK;
}

static nbk_status read_awq(nbk_schemes *schemes, const nbk_config *config) {
  int64_t bits = 0;
  int64_t group_size = 0;
  bool has_zeros = true;
  const char *version = "gemm";
  const char *backend = "";
  NBK_TRY(nbk_read_integer(&bits, config, config->settings, "bits"));
  NBK_TRY(nbk_read_integer(&group_size, config, config->settings, "group_size"));
  NBK_TRY(nbk_read_flag(&has_zeros, config, config->settings, "zero_point"));
  NBK_TRY(nbk_read_word(&version, config, config->settings, "format"));
  NBK_TRY(nbk_read_word(&version, config, config->settings, "version"));
  NBK_TRY(nbk_read_word(&backend, config, config->settings, "backend"));
  if (is(backend, "llm-awq")) version = backend;
  if (!bits || !group_size) {
    return NBK_BAD(config->path.text, "the AWQ config has no %s", bits ? "group_size" : "bits");
  }
  if (!is(version, "gemm")) {
    return NBK_NOT_SUPPORTED(config, "the AWQ version \"%.40s\" is not supported; gemm is",
                             version);
  }
  if (bits != 4) {
    return NBK_NOT_SUPPORTED(config, "AWQ with %" PRId64 " bits is not supported; 4 is", bits);
  }
  if (!has_zeros) return NBK_NOT_SUPPORTED(config, "AWQ with zero_point false is not supported");
  const nbk_scheme scheme = {.name = "awq-int4",
                             .layout = NBK_LAYOUT_AWQ_WORDS,
                             .suffixes = {".qweight", ".scales", ".qzeros"},
                             .codes = NBK_U4,
                             .group = {1, nbk_max(group_size, 0)},
                             .has_zeros = true};
  return nbk_add_scheme(schemes, config, &scheme);
}

static nbk_status add_fp8(nbk_schemes *schemes, const nbk_config *config, const char *scales,
                          int64_t rows, int64_t columns) {
  const nbk_scheme scheme = {.name = "fp8",
                             .layout = NBK_LAYOUT_BYTES,
                             .suffixes = {".weight", scales},
                             .codes = NBK_F8_E4M3,
                             .group = {rows, columns}};
  return nbk_add_scheme(schemes, config, &scheme);
}

static nbk_status read_fp8(nbk_schemes *schemes, const nbk_config *config) {
  int64_t block[2] = {0};
  NBK_TRY(nbk_read_block(block, config, config->settings, "weight_block_size"));
  // Both names multiply.
  const char *const scales[] = {".weight_scale_inv", ".weight_scale"};
  for (int i = 0; i < 2; ++i) {
    NBK_TRY(add_fp8(schemes, config, scales[i], block[0], block[1]));
    if (!block[0]) NBK_TRY(add_fp8(schemes, config, scales[i], 1, 0));
  }
  return NBK_OK;
}

static nbk_status read_fbgemm(nbk_schemes *schemes, const nbk_config *config) {
  return add_fp8(schemes, config, ".weight_scale", 1, 0);
}

static nbk_status read_modelopt(nbk_schemes *schemes, const nbk_config *config) {
  const char *algorithm = NULL;
  NBK_TRY(nbk_read_word(&algorithm, config, config->settings, "quant_algo"));
  // Then only the KV cache is quantized.
  if (!algorithm) return NBK_OK;
  if (is(algorithm, "FP8")) return add_fp8(schemes, config, ".weight_scale", 0, 0);
  if (is(algorithm, "FP8_PER_CHANNEL_PER_TOKEN")) return read_fbgemm(schemes, config);
  if (!is(algorithm, "NVFP4") && !is(algorithm, "W4A16_NVFP4")) {
    return NBK_NOT_SUPPORTED(config,
                             "ModelOpt's quant_algo \"%.40s\" is not supported; FP8, "
                             "FP8_PER_CHANNEL_PER_TOKEN, NVFP4 and W4A16_NVFP4 are",
                             algorithm);
  }
  int64_t group_size = 16;
  NBK_TRY(nbk_read_integer(&group_size, config, config->settings, "group_size"));
  const nbk_scheme scheme = {
      .name = "nvfp4",
      .layout = NBK_LAYOUT_BYTES,
      .suffixes = {".weight", ".weight_scale", [NBK_PART_TENSOR_SCALE] = ".weight_scale_2"},
      .codes = NBK_F4_E2M1,
      .scales = NBK_F8_E4M3,
      .group = {1, nbk_max(group_size, 0)}};
  return nbk_add_scheme(schemes, config, &scheme);
}

static nbk_status read_mxfp4(nbk_schemes *schemes, const nbk_config *config) {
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

nbk_status nbk_read_schemes(nbk_schemes *schemes, const nbk_config *config) {
  static const struct {
    const char *name;
    nbk_status (*read)(nbk_schemes *schemes, const nbk_config *config);
  } methods[] = {
      {"gptq", read_gptq},         {"awq", read_awq},
      {"fp8", read_fp8},           {"fbgemm_fp8", read_fbgemm},
      {"modelopt", read_modelopt}, {"compressed-tensors", nbk_read_compressed_tensors},
      {"mxfp4", read_mxfp4},
  };
  for (size_t i = 0; i < sizeof methods / sizeof *methods; ++i) {
    if (is(config->method, methods[i].name)) return methods[i].read(schemes, config);
  }
  return NBK_NOT_SUPPORTED(config,
                           "the quant_method \"%.40s\" is not supported; gptq, awq, "
                           "compressed-tensors, fp8, fbgemm_fp8, modelopt and mxfp4 are",
                           config->method);
}
