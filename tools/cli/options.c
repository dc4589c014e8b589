#include "tools/cli/options.h"

#include <getopt.h>
#include <nibkern/io/safetensors.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "tools/cli/commands.h"

// What PyTorch and everyday speech call the same formats.
static const struct {
  const char *name;
  nbk_dtype dtype;
} aliases[] = {
    {"float64", NBK_F64},           {"fp64", NBK_F64},
    {"float32", NBK_F32},           {"fp32", NBK_F32},
    {"float16", NBK_F16},           {"fp16", NBK_F16},
    {"bfloat16", NBK_BF16},         {"f8_e4m3fn", NBK_F8_E4M3},
    {"float8_e4m3fn", NBK_F8_E4M3}, {"float8_e5m2", NBK_F8_E5M2},
};

static nbk_dtype find_type(const char *name) {
  for (nbk_dtype dtype = 1; dtype < NBK_DTYPE_END; ++dtype) {
    const char *stored = nbk_safetensors_type(dtype);
    if (strcasecmp(name, nbk_dtype_name(dtype)) == 0) return dtype;
    if (stored && strcasecmp(name, stored) == 0) return dtype;
  }
  for (size_t i = 0; i < sizeof aliases / sizeof *aliases; ++i) {
    if (strcasecmp(name, aliases[i].name) == 0) return aliases[i].dtype;
  }
  return NBK_DTYPE_NONE;
}

static int parse_type(nbk_dtype *dtype, const char *text) {
  *dtype = find_type(text);
  if (*dtype == NBK_DTYPE_NONE) {
    return usage_error("--to is \"%s\", which is not a type such as f32, f16, bf16 or f8_e4m3",
                       text);
  }
  return nbk_safetensors_type(*dtype) ? 0 : usage_error("a safetensors file cannot hold %s", text);
}

static int parse_overflow(nbk_overflow *overflow, const char *text) {
  const bool saturate = strcmp(text, "saturate") == 0;
  if (!saturate && strcmp(text, "nonfinite") != 0) {
    return usage_error("--overflow is \"%s\", not saturate or nonfinite", text);
  }
  *overflow = saturate ? NBK_OVERFLOW_SATURATE : NBK_OVERFLOW_NONFINITE;
  return 0;
}

static int parse_device(nbk_device *device, const char *text) {
  const bool gpu = strcmp(text, "cuda") == 0;
  if (!gpu && strcmp(text, "cpu") != 0) {
    return usage_error("--device is \"%s\", not cpu or cuda; CUDA_VISIBLE_DEVICES picks a GPU",
                       text);
  }
  *device = gpu ? nbk_cuda(0) : nbk_cpu();
  return 0;
}

static int parse_option(convert_options *options, int option, const char *typed) {
  switch (option) {
    case 't': return parse_type(&options->to, optarg);
    case 'o': return parse_overflow(&options->overflow, optarg);
    case 'd': return parse_device(&options->device, optarg);
    case ':': return usage_error("%s needs a value", typed);
    default:
      if (optopt) return usage_error("convert has no option -%c", optopt);
      return usage_error("convert has no option %s", typed);
  }
}

int parse_convert_options(convert_options *options, int argc, char **argv) {
  static const struct option known[] = {{"to", required_argument, NULL, 't'},
                                        {"overflow", required_argument, NULL, 'o'},
                                        {"device", required_argument, NULL, 'd'},
                                        {0}};
  *options = (convert_options){0};
  for (int option; (option = getopt_long(argc, argv, ":", known, NULL)) != -1;) {
    const int status = parse_option(options, option, argv[optind - 1]);
    if (status != 0) return status;
  }
  if (argc - optind != 2)
    return usage_error("convert takes two paths, IN and OUT, and got %d", argc - optind);
  if (options->to == NBK_DTYPE_NONE) return usage_error("convert needs --to TYPE");
  if (options->overflow == NBK_OVERFLOW_NONFINITE && !nbk_has_nan(nbk_format_of(options->to))) {
    return usage_error("--overflow is nonfinite, but %s has no infinity or NaN",
                       nbk_dtype_name(options->to));
  }
  options->in = argv[optind];
  options->out = argv[optind + 1];
  return 0;
}
