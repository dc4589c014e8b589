#include "tools/cli/layers.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

#include "tools/cli/commands.h"
#include "tools/cli/quantizer.h"

// vLLM's Marlin kernels take groups of 32, 64 and 128.
enum { LARGEST_USUAL_GROUP = 128, SMALLEST_USUAL_GROUP = 32 };

// Embeddings and output heads lie outside the numbered blocks.
static const char in_a_block[] = "*.[0-9]*.*";

// What engines expect unquantized even inside one: tables, norms and the routers of expert layers.
static const char *const left_alone[] = {
    "*embed*",       "*lm_head*", "*norm.weight",        "*attention_bias.weight",
    "*.gate.weight", "*router*",  "*expert_gate.weight", NULL,
};

const char *const encoder_words[] = {"vision", "visual", "audio", "projector", NULL};

static const char *const of_quantized_models[] = {"*.qweight", "*.weight_packed", "*.weight_scale*",
                                                  "*.weight.absmax", NULL};

static bool matches(const char *name, const char *pattern) {
  return fnmatch(pattern, name, 0) == 0;
}

static bool matches_any(const char *name, const char *const *patterns) {
  while (*patterns && !matches(name, *patterns)) ++patterns;
  return *patterns;
}

bool is_weight_matrix(const nbk_safetensors_entry *tensor) {
  return tensor->rank == 2 && strlen(tensor->name) == tensor->name_bytes &&
         matches(tensor->name, "*.weight");
}

size_t layer_name_bytes(const nbk_safetensors_entry *tensor) {
  return tensor->name_bytes - strlen(".weight");
}

static bool is_in_encoder(const nbk_safetensors_entry *tensor) {
  const char *const *word = encoder_words;
  while (*word && !strstr(tensor->name, *word)) ++word;
  return *word;
}

bool should_quantize(const nbk_safetensors_entry *tensor, const quantize_options *options) {
  for (int i = 0; i < options->keep_count; ++i) {
    if (strstr(tensor->name, options->keep[i])) return false;
  }
  return is_weight_matrix(tensor) && tensor->count > 0 && matches(tensor->name, in_a_block) &&
         !matches_any(tensor->name, left_alone) && !is_in_encoder(tensor);
}

static int check_tensor(const nbk_safetensors_entry *tensor, const quantize_options *options) {
  const nbk_dtype dtype = tensor->dtype;
  const bool is_float = nbk_format_of(dtype).kind == NBK_KIND_FLOAT;
  if (matches_any(tensor->name, of_quantized_models) ||
      (is_weight_matrix(tensor) && (!is_float || nbk_dtype_bits(dtype) <= 8))) {
    return failure("%s is already quantized: it has the %s tensor \"%s\"", options->in,
                   tensor->type, tensor->name);
  }
  // An engine would look for their codes, which the layout keeps for one expert at a time.
  if (tensor->rank == 3 && matches(tensor->name, "*.experts.*")) {
    return failure("\"%s\" stacks several experts; only one matrix for each can be quantized",
                   tensor->name);
  }
  if (!should_quantize(tensor, options)) return 0;
  if (dtype == NBK_F64) return failure("\"%s\" is F64, not F32, F16 or BF16", tensor->name);
  if (tensor->shape[1] <= QUANTIZER_ELEMENTS) return 0;
  return failure("\"%s\" is %" PRId64 " wide, and the limit is %d", tensor->name, tensor->shape[1],
                 QUANTIZER_ELEMENTS);
}

bool names_a_tensor(const char *text, const nbk_safetensors_contents *model) {
  for (int64_t i = 0; i < model->tensor_count; ++i) {
    if (strstr(model->tensors[i].name, text)) return true;
  }
  return false;
}

int check_layers(const nbk_safetensors_contents *model, const quantize_options *options) {
  bool any = false;
  for (int64_t i = 0; i < model->tensor_count; ++i) {
    TRY(check_tensor(&model->tensors[i], options));
    any |= should_quantize(&model->tensors[i], options);
  }
  for (int i = 0; i < options->keep_count; ++i) {
    if (!names_a_tensor(options->keep[i], model))
      return failure("--keep is \"%s\", which is in no tensor's name", options->keep[i]);
  }
  if (any) return 0;
  return failure(
      "%s has nothing to quantize: no matrix named like \"model.layers.0.mlp.up_proj.weight\"%s",
      options->in, options->keep_count ? " that --keep leaves" : "");
}

int settle_group_size(quantize_options *options, const nbk_safetensors_contents *model) {
  const bool automatic = options->group_size == GROUP_SIZE_UNSET;
  if (automatic)
    options->group_size = options->scheme->grouped_by_default ? SMALLEST_USUAL_GROUP : 0;
  if (options->group_size == 0) return 0;
  const nbk_safetensors_entry *misfit = NULL;
  int64_t fitting = LARGEST_USUAL_GROUP;
  for (int64_t i = 0; i < model->tensor_count; ++i) {
    const nbk_safetensors_entry *tensor = &model->tensors[i];
    if (!should_quantize(tensor, options)) continue;
    fitting = nbk_gcd(fitting, tensor->shape[1]);
    if (!misfit && tensor->shape[1] % options->group_size != 0) misfit = tensor;
  }
  if (!misfit) {
    if (automatic && !options->zero_points) options->group_size = fitting;
    return 0;
  }
  char advice[24] = "row";
  if (fitting >= SMALLEST_USUAL_GROUP) snprintf(advice, sizeof advice, "%" PRId64, fitting);
  return failure("\"%s\" is %" PRId64 " wide, which groups of %" PRId64
                 " do not divide, and engines take no partial group; use --group-size %s, or "
                 "--keep that layer",
                 misfit->name, misfit->shape[1], options->group_size, advice);
}
