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

// For what getopt_long has refused.
static int bad_option(const char *command, int option, const char *typed) {
  if (option == ':') return usage_error("%s needs a value", typed);
  if (optopt) return usage_error("%s has no option -%c", command, optopt);
  return usage_error("%s has no option %s", command, typed);
}

static int parse_paths(const char **in, const char **out, int argc, char **argv) {
  if (argc - optind != 2)
    return usage_error("%s takes two paths, IN and OUT, and got %d", argv[0], argc - optind);
  *in = argv[optind];
  *out = argv[optind + 1];
  return 0;
}

static int parse_convert_option(convert_options *options, int option, const char *typed) {
  switch (option) {
    case 't': return parse_type(&options->to, optarg);
    case 'o': return parse_overflow(&options->overflow, optarg);
    case 'd': return parse_device(&options->device, optarg);
    default: return bad_option("convert", option, typed);
  }
}

int parse_convert_options(convert_options *options, int argc, char **argv) {
  static const struct option known[] = {{"to", required_argument, NULL, 't'},
                                        {"overflow", required_argument, NULL, 'o'},
                                        {"device", required_argument, NULL, 'd'},
                                        {0}};
  *options = (convert_options){0};
  for (int option; (option = getopt_long(argc, argv, ":", known, NULL)) != -1;) {
    TRY(parse_convert_option(options, option, argv[optind - 1]));
  }
  TRY(parse_paths(&options->in, &options->out, argc, argv));
  if (options->to == NBK_DTYPE_NONE) return usage_error("convert needs --to TYPE");
  if (options->overflow == NBK_OVERFLOW_NONFINITE && !nbk_has_nan(nbk_format_of(options->to))) {
    return usage_error("--overflow is nonfinite, but %s has no infinity or NaN",
                       nbk_dtype_name(options->to));
  }
  return 0;
}

static int parse_group_size(int64_t *size, const char *text) {
  const size_t digits = strspn(text, "0123456789");
  *size = digits < 10 && text[digits] == '\0' ? strtol(text, NULL, 10) : 0;
  if (*size > 0 || strcmp(text, "row") == 0) return 0;
  return usage_error("--group-size is \"%s\", not a positive number or row", text);
}

static int parse_quantize_option(quantize_options *options, int option, const char *typed) {
  switch (option) {
    case 's':
      options->scheme = find_scheme(optarg);
      if (options->scheme) return 0;
      return usage_error("--scheme is \"%s\", not int4, int8, fp8 or fp8-dynamic", optarg);
    case 'g': return parse_group_size(&options->group_size, optarg);
    case 'y': options->zero_points = false; return 0;
    case 'k':
      if (options->keep_count == MOST_KEPT)
        return usage_error("--keep is given over %d times", MOST_KEPT);
      options->keep[options->keep_count++] = optarg;
      return 0;
    case 'd': return parse_device(&options->device, optarg);
    default: return bad_option("quantize", option, typed);
  }
}

int parse_quantize_options(quantize_options *options, int argc, char **argv) {
  static const struct option known[] = {
      {"scheme", required_argument, NULL, 's'}, {"group-size", required_argument, NULL, 'g'},
      {"symmetric", no_argument, NULL, 'y'},    {"keep", required_argument, NULL, 'k'},
      {"device", required_argument, NULL, 'd'}, {0}};
  *options = (quantize_options){.group_size = GROUP_SIZE_UNSET, .zero_points = true};
  for (int option; (option = getopt_long(argc, argv, ":", known, NULL)) != -1;) {
    TRY(parse_quantize_option(options, option, argv[optind - 1]));
  }
  TRY(parse_paths(&options->in, &options->out, argc, argv));
  if (!options->scheme) return usage_error("quantize needs --scheme");
  options->zero_points &= options->scheme->grouped_by_default;
  if (options->group_size > 0 && !scheme_is_packed(options->scheme)) {
    return usage_error("--group-size is for int4 and int8; %s has one scale for each row",
                       options->scheme->name);
  }
  return 0;
}
