#include "tools/cli/options.h"

#include <ctype.h>
#include <getopt.h>
#include <math.h>
#include <nibkern/io/safetensors.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "tools/cli/messages.h"
#include "tools/cli/names.h"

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

// Units are those of transformers' max_shard_size: a GB is 10^9 bytes, and a GiB 2^30.
static int parse_shard_size(uint64_t *bytes, const char *text) {
  static const char prefixes[] = "KMGT";
  char *unit;
  double size = strtod(text, &unit);
  const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
  const bool binary = prefix && tolower((unsigned char)unit[1]) == 'i';
  if (prefix) size *= pow(binary ? 1024 : 1000, (double)(prefix - prefixes + 1));
  unit += (prefix != NULL) + binary;
  if (!(size >= 1 && size < 0x1p63) || (*unit && strcasecmp(unit, "B") != 0))
    return usage_error("--shard-size is \"%s\", not a size such as 500MB or 4GiB", text);
  *bytes = (uint64_t)size;
  return 0;
}

// Values above those of characters, so that optopt tells a long option from an unknown short one.
enum {
  DEVICE = 256,
  SHARD_SIZE,
  FORCE,
  LOSSY,
  TO,
  ON_OVERFLOW,
  AS_STORED,
  SCHEME,
  GROUP_SIZE,
  SYMMETRIC,
  UNSTACK,
  KEEP
};

// clang-format off
#define COMMON_OPTIONS                                 \
  {"device", required_argument, NULL, DEVICE},         \
  {"shard-size", required_argument, NULL, SHARD_SIZE}, \
  {"force", no_argument, NULL, FORCE},                 \
  {"lossy", no_argument, NULL, LOSSY}
// clang-format on

// For what getopt_long has refused.
static int bad_option(int option, char **argv) {
  const char *typed = argv[optind - 1];
  if (option == ':') return usage_error("%s needs a value", typed);
  if (optopt >= DEVICE) return usage_error("%s has a value, and takes none", typed);
  if (optopt) return usage_error("%s has no option -%c", argv[0], optopt);
  return usage_error("%s has no option %s", argv[0], typed);
}

int parse_inspect_options(inspect_options *options, int argc, char **argv) {
  static const struct option known[] = {{"as-stored", no_argument, NULL, AS_STORED}, {0}};
  *options = (inspect_options){0};
  for (int option; (option = getopt_long(argc, argv, ":", known, NULL)) != -1;) {
    if (option != AS_STORED) return bad_option(option, argv);
    options->as_stored = true;
  }
  options->path = argv[optind];
  return argc - optind == 1 ? 0 : usage_error("inspect takes one FILE");
}

static int parse_common_option(common_options *options, int option, char **argv) {
  switch (option) {
    case DEVICE: return parse_device(&options->device, optarg);
    case SHARD_SIZE: return parse_shard_size(&options->shard_bytes, optarg);
    case FORCE: options->force = true; return 0;
    case LOSSY: options->lossy = true; return 0;
    default: return bad_option(option, argv);
  }
}

static int finish_common_options(common_options *options, int argc, char **argv) {
  if (options->shard_bytes == 0) options->shard_bytes = 5000000000;
  if (argc - optind != 2)
    return usage_error("%s takes two paths, IN and OUT, and got %d", argv[0], argc - optind);
  options->in = argv[optind];
  options->out = argv[optind + 1];
  return 0;
}

static int parse_convert_option(convert_options *options, int option, char **argv) {
  switch (option) {
    case TO: return parse_type(&options->to, optarg);
    case ON_OVERFLOW: return parse_overflow(&options->overflow, optarg);
    case AS_STORED: options->as_stored = true; return 0;
    default: return parse_common_option(&options->common, option, argv);
  }
}

// Such as ".safetensors" or ".bf16", but not the end of "Qwen2.5" or "Llama-3.1-8B".
static bool has_extension(const char *path) {
  const char *dot = strrchr(file_name(path), '.');
  return dot && isalpha((unsigned char)dot[1]) && !strpbrk(dot, "-_");
}

static bool names_a_folder(const common_options *options) {
  if (matches(options->out, "*/") || is_folder(options->out)) return true;
  return !exists(options->out) && !has_extension(options->out) &&
         exists(path_in(options->in, "config.json").text);
}

int parse_convert_options(convert_options *options, int argc, char **argv) {
  static const struct option known[] = {{"to", required_argument, NULL, TO},
                                        {"overflow", required_argument, NULL, ON_OVERFLOW},
                                        {"as-stored", no_argument, NULL, AS_STORED},
                                        COMMON_OPTIONS,
                                        {0}};
  *options = (convert_options){0};
  for (int option; (option = getopt_long(argc, argv, ":", known, NULL)) != -1;) {
    TRY(parse_convert_option(options, option, argv));
  }
  const bool wants_shards = options->common.shard_bytes > 0;
  TRY(finish_common_options(&options->common, argc, argv));
  options->writes_folder = names_a_folder(&options->common);
  if (!options->writes_folder && matches(options->common.out, "*.gguf"))
    return usage_error("OUT is %s, but convert writes safetensors, not GGUF", options->common.out);
  if (wants_shards && !options->writes_folder)
    return usage_error("--shard-size is for a folder; end OUT with /");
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

static int parse_quantize_option(quantize_options *options, int option, char **argv) {
  switch (option) {
    case SCHEME:
      options->scheme = find_scheme(optarg);
      if (options->scheme) return 0;
      return usage_error("--scheme is \"%s\", not int4, int8, fp8 or fp8-dynamic", optarg);
    case GROUP_SIZE: return parse_group_size(&options->group_size, optarg);
    case SYMMETRIC: options->symmetric = true; return 0;
    case UNSTACK: options->unstack = true; return 0;
    case KEEP:
      if (options->keep_count == MOST_KEPT)
        return usage_error("--keep is given over %d times", MOST_KEPT);
      options->keep[options->keep_count++] = optarg;
      return 0;
    default: return parse_common_option(&options->common, option, argv);
  }
}

int parse_quantize_options(quantize_options *options, int argc, char **argv) {
  static const struct option known[] = {{"scheme", required_argument, NULL, SCHEME},
                                        {"group-size", required_argument, NULL, GROUP_SIZE},
                                        {"symmetric", no_argument, NULL, SYMMETRIC},
                                        {"unstack", no_argument, NULL, UNSTACK},
                                        {"keep", required_argument, NULL, KEEP},
                                        COMMON_OPTIONS,
                                        {0}};
  *options = (quantize_options){.group_size = GROUP_SIZE_UNSET};
  for (int option; (option = getopt_long(argc, argv, ":", known, NULL)) != -1;) {
    TRY(parse_quantize_option(options, option, argv));
  }
  TRY(finish_common_options(&options->common, argc, argv));
  if (!options->scheme) return usage_error("quantize needs --scheme");
  if (options->group_size > 0 && !scheme_is_packed(options->scheme)) {
    return usage_error("--group-size is for int4 and int8; %s has one scale for each row",
                       options->scheme->name);
  }
  return 0;
}
