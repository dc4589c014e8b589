#include "tools/cli/layers.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli/families.h"
#include "tools/cli/messages.h"
#include "tools/cli/model_config.h"
#include "tools/cli/name_list.h"
#include "tools/cli/quantizer.h"

// vLLM's Marlin kernels take groups of 32, 64 and 128.
enum { LARGEST_USUAL_GROUP = 128, SMALLEST_USUAL_GROUP = 32 };

// Embeddings and output heads lie outside the numbered blocks. So does "head.0.weight", a numbered
// layer, which the config's `ignore` matches.
static const char in_a_block[] = "*.[0-9]*.*.*";

// What engines expect unquantized even inside one, and says so in its name. A delta net's few rows
// of gates decide what its state keeps, and DeepSeek's predictor has a head of its own.
static const char *const left_alone[] = {
    "*embed*",
    "*lm_head*",
    "*norm.weight",
    "*attention_bias.weight",
    "*router*",
    "*.in_proj_[ab].weight",
    "*.in_proj_ba.weight",
    "*.shared_head.*",
    "*.eh_proj.weight",
    NULL,
};

const char *const encoder_words[] = {"vision", "visual", "audio", "projector", "sam_model", NULL};

bool is_weight_matrix(const nbk_safetensors_entry *tensor) {
  return tensor->rank == 2 && strlen(tensor->name) == tensor->name_bytes &&
         matches(tensor->name, "*.weight");
}

bool names_a_tensor(const char *text, const nbk_safetensors_contents *model) {
  for (int64_t i = 0; i < model->tensor_count; ++i) {
    if (strstr(model->tensors[i].name, text)) return true;
  }
  return false;
}

static bool may_change(const nbk_safetensors_entry *tensor, const quantize_options *options) {
  for (int i = 0; i < options->keep_count; ++i) {
    if (strstr(tensor->name, options->keep[i])) return false;
  }
  for (const char *const *word = encoder_words; *word; ++word) {
    if (strstr(tensor->name, *word)) return false;
  }
  return tensor->count > 0 && strlen(tensor->name) == tensor->name_bytes &&
         matches(tensor->name, in_a_block) && !matches_any(tensor->name, left_alone);
}

// The tensor "<module>.<name>", with or without ".weight".
static const nbk_safetensors_entry *sibling(const layers *self, const char *module,
                                            int module_bytes, const char *name) {
  for (int suffixed = 0; suffixed < 2; ++suffixed) {
    char whole[1024];
    snprintf(whole, sizeof whole, "%.*s.%s%s", module_bytes, module, name,
             suffixed ? ".weight" : "");
    const int64_t index = nbk_model_find(self->model->model, whole);
    if (index >= 0) return &self->model->contents->tensors[index];
  }
  return NULL;
}

// Stacks come both ways round. The down projection has half as many inputs as the fused gate and up
// projections have outputs, which can hold only one way; or else it gives the hidden width.
static bool is_transposed(const layers *self, const char *stack, int experts_bytes) {
  const nbk_safetensors_entry *gate_up = sibling(self, stack, experts_bytes, "gate_up_proj");
  const nbk_safetensors_entry *down = sibling(self, stack, experts_bytes, "down_proj");
  if (!down || down->rank != 3) return false;
  if (gate_up && gate_up->rank == 3)
    return gate_up->shape[2] == 2 * down->shape[1] && gate_up->shape[1] == down->shape[2];
  const int64_t hidden =
      (int64_t)json_integer_value(config_text_member(self->model->config, "hidden_size"));
  return down->shape[1] != hidden && down->shape[2] == hidden;
}

// compressed-tensors has one matrix to a layer, so engines load quantized experts apart. Where
// transformers cannot, it would fill them with random numbers.
static int plan_stack(const layers *self, layer *out, const nbk_safetensors_entry *tensor,
                      const quantize_options *options) {
  const json_t *config = self->model->config;
  const expert_layout layout = expert_layout_of(config);
  const bool loads =
      layout == EXPERTS_UNKNOWN ? !nbk_config_get(config, "model_type") : layout != EXPERTS_STACKED;
  if (!loads && !options->unstack) return 0;
  const char *list = strstr(tensor->name, ".experts.");
  const char *name = list ? list + strlen(".experts.") : "";
  const size_t name_bytes = strcspn(name, ".");
  layer stack = {.part_count = 1,
                 .parts = {name},
                 .part_bytes = (int)name_bytes,
                 .experts_bytes = list ? (int)(name - 1 - tensor->name) : 0};
  // gpt-oss interleaves gate and up, and its biases would have to be split too.
  const bool plain = list && (!name[name_bytes] || matches(name + name_bytes, ".weight")) &&
                     !sibling(self, tensor->name, stack.experts_bytes, "gate_up_proj_bias");
  stack.transposed = plain && is_transposed(self, tensor->name, stack.experts_bytes);
  stack.rows = tensor->shape[1 + stack.transposed];
  stack.width = tensor->shape[2 - stack.transposed];
  const bool fused = matches(name, "gate_up_proj") || matches(name, "gate_up_proj.weight");
  if (!plain || (fused && stack.rows % 2 != 0)) {
    if (!options->unstack) return 0;
    return failure("\"%s\" is a stack of experts that no engine is known to load apart",
                   tensor->name);
  }
  const bool numbered = layout == EXPERTS_SEPARATE_NUMBERED;
  if (fused) {
    stack.part_count = 2;
    stack.parts[0] = numbered ? "w1" : "gate_proj";
    stack.parts[1] = numbered ? "w3" : "up_proj";
    stack.part_bytes = (int)strlen(stack.parts[0]);
    stack.rows /= 2;
  } else if (numbered && matches(name, "down_proj*")) {
    stack.parts[0] = "w2";
  }
  stack.matrices = tensor->shape[0] * stack.part_count;
  *out = stack;
  return 0;
}

// A linear layer has a bias for each row. GPT-2's Conv1D is [K, N], and has one for each column.
static bool is_conv1d(const layers *self, const nbk_safetensors_entry *weight) {
  const int layer_bytes = (int)(weight->name_bytes - strlen(".weight"));
  const nbk_safetensors_entry *bias = sibling(self, weight->name, layer_bytes, "bias");
  return bias && bias->count != weight->shape[0] && bias->count == weight->shape[1];
}

// In a mixture, a layer with one output weighs a shared expert. Where no experts are recognized, a
// "gate" with fewer outputs than inputs is still a router, since an MLP's gate widens.
static bool is_gate(const layers *self, const nbk_safetensors_entry *weight, moe_part part) {
  if (part != MOE_NONE) return false;
  return self->is_mixture
             ? weight->shape[0] == 1
             : weight->shape[0] < weight->shape[1] && matches(weight->name, "*gate.weight");
}

static int plan_tensor(layers *self, int64_t index, const quantize_options *options) {
  const nbk_safetensors_entry *tensor = &self->model->contents->tensors[index];
  const moe_part part = self->parts[index];
  layer *out = &self->items[index];
  const bool is_narrow =
      nbk_format_of(tensor->dtype).kind != NBK_KIND_FLOAT || nbk_dtype_bits(tensor->dtype) <= 8;
  if (!tensor->data || (is_narrow && (is_weight_matrix(tensor) || part == MOE_STACK))) {
    return failure("%s is already quantized: it has the %s tensor \"%s\"", options->common.in,
                   tensor->type, tensor->name);
  }
  if (part == MOE_ROUTER || !may_change(tensor, options)) return 0;
  if (part == MOE_STACK) {
    TRY(plan_stack(self, out, tensor, options));
  } else if (is_weight_matrix(tensor) && !is_gate(self, tensor, part)) {
    if (is_conv1d(self, tensor)) {
      return failure(
          "\"%s\" has a bias for each column, so it is a transposed Conv1D layer, "
          "which compressed-tensors does not load",
          tensor->name);
    }
    *out = (layer){.matrices = 1, .rows = tensor->shape[0], .width = tensor->shape[1]};
  }
  if (out->matrices == 0) return 0;
  self->widest = nbk_max(self->widest, out->width);
  self->has_experts |= part != MOE_NONE;
  if (tensor->dtype == NBK_F64) return failure("\"%s\" is F64, not F32, F16 or BF16", tensor->name);
  if (out->width <= QUANTIZER_ELEMENTS) return 0;
  return failure("\"%s\" is %" PRId64 " wide, and the limit is %d", tensor->name, out->width,
                 QUANTIZER_ELEMENTS);
}

static int settle_group_size(const layers *self, quantize_options *options) {
  const nbk_safetensors_contents *model = self->model->contents;
  const bool automatic = options->group_size == GROUP_SIZE_UNSET;
  if (automatic)
    options->group_size = options->scheme->grouped_by_default ? SMALLEST_USUAL_GROUP : 0;
  if (options->group_size == 0) return 0;
  int64_t misfit = -1;
  int64_t fitting = LARGEST_USUAL_GROUP;
  for (int64_t i = 0; i < model->tensor_count; ++i) {
    if (self->items[i].matrices == 0) continue;
    fitting = nbk_gcd(fitting, self->items[i].width);
    if (misfit < 0 && self->items[i].width % options->group_size != 0) misfit = i;
  }
  if (misfit < 0) {
    if (automatic && options->symmetric) options->group_size = fitting;
    return 0;
  }
  char advice[24] = "row";
  if (fitting >= SMALLEST_USUAL_GROUP) snprintf(advice, sizeof advice, "%" PRId64, fitting);
  return failure("\"%s\" is %" PRId64 " wide, which groups of %" PRId64
                 " do not divide, and engines take no partial group; use --group-size %s, or "
                 "--keep that layer",
                 model->tensors[misfit].name, self->items[misfit].width, options->group_size,
                 advice);
}

int layers_plan(layers *self, const input *model, quantize_options *options) {
  const size_t count = (size_t)model->contents->tensor_count;
  *self = (layers){.model = model,
                   .items = calloc(count + 1, sizeof *self->items),
                   .parts = calloc(count + 1, sizeof *self->parts)};
  if (!self->items || !self->parts) return failure("out of memory");
  find_moe_parts(self->parts, model);
  for (size_t i = 0; i < count; ++i) self->is_mixture |= self->parts[i] != MOE_NONE;
  for (size_t i = 0; i < count; ++i) TRY(plan_tensor(self, (int64_t)i, options));
  for (int i = 0; i < options->keep_count; ++i) {
    if (!names_a_tensor(options->keep[i], model->contents))
      return failure("--keep is \"%s\", which is in no tensor's name", options->keep[i]);
  }
  if (self->widest == 0) {
    layers_report(self, options);
    return failure(
        "%s has nothing to quantize: no matrix named like \"model.layers.0.mlp.up_proj.weight\"%s",
        options->common.in, options->keep_count ? " that --keep leaves" : "");
  }
  // transformers does not read the zero points of experts.
  options->zero_points =
      options->scheme->grouped_by_default && !options->symmetric && !self->has_experts;
  return settle_group_size(self, options);
}

void layers_report(const layers *self, const quantize_options *options) {
  const nbk_safetensors_contents *model = self->model->contents;
  name_list names = {0};
  for (int64_t i = 0; i < model->tensor_count; ++i) {
    if (self->parts[i] == MOE_STACK && self->items[i].matrices == 0 &&
        may_change(&model->tensors[i], options))
      name_list_add(&names, model->tensors[i].name);
  }
  if (names.count == 0) return;
  notice(
      "copied, as transformers is not known to load this model_type's experts quantized (see "
      "--unstack): %s",
      name_list_text(&names));
}

void layers_free(layers *self) {
  free(self->items);
  free(self->parts);
}
