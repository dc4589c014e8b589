#include "tools/cli/convert_plan.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "cpp/io/scale_names.h"
#include "tools/cli/families.h"
#include "tools/cli/messages.h"

typedef struct planner {
  convert_step *steps;
  const input *from;
  const nbk_safetensors_entry *tensors;
  int64_t count;
} planner;

static bool is_float(const nbk_safetensors_entry *tensor) {
  return nbk_format_of(tensor->dtype).kind == NBK_KIND_FLOAT;
}

// The index of the tensor with this name, or -1.
__attribute__((format(printf, 2, 3))) static int64_t find(const planner *self, const char *format,
                                                          ...) {
  char name[4096];
  va_list arguments;
  va_start(arguments, format);
  const int bytes = vsnprintf(name, sizeof name, format, arguments);
  va_end(arguments);
  return bytes < (int)sizeof name ? nbk_model_find(self->from->model, name) : -1;
}

// How many of a name's first `bytes` come before the last dot among them, or -1.
static int parent_bytes(const char *name, size_t bytes) {
  const char *dot = memrchr(name, '.', bytes);
  return dot ? (int)(dot - name) : -1;
}

// A model whose plain weights are mostly 16-bit has its few wider ones for a reason: transformers
// loads a router's bias or a recurrence's decay as f32 whatever the model's type.
static void keep_wide_tensors(const planner *self) {
  int64_t wide_less_narrow = 0;
  for (int64_t i = 0; i < self->count; ++i) {
    const nbk_safetensors_entry *tensor = &self->tensors[i];
    if (self->steps[i].action == ACTION_CAST && is_float(tensor))
      wide_less_narrow += nbk_dtype_bits(tensor->dtype) > 16 ? tensor->count : -tensor->count;
  }
  for (int64_t i = 0; wide_less_narrow < 0 && i < self->count; ++i) {
    convert_step *step = &self->steps[i];
    if (step->action == ACTION_CAST && !step->factors &&
        nbk_dtype_bits(self->tensors[i].dtype) > 16)
      step->action = ACTION_KEEP_WIDE;
  }
}

static bool takes_inputs(const nbk_safetensors_entry *weight,
                         const nbk_safetensors_entry *factors) {
  return weight->rank == 2 && weight->count > 0 && (is_quantized(weight) || is_float(weight)) &&
         weight->shape[1] == factors->count && is_float(factors) &&
         matches(weight->name, "*.weight");
}

static int fold(const planner *self, int64_t index, int64_t weight, bool divides) {
  const nbk_safetensors_entry *factors = &self->tensors[index];
  if (weight < 0 || !takes_inputs(&self->tensors[weight], factors) || self->steps[weight].factors) {
    return failure("\"%s\" scales a layer's inputs, but no single layer beside it has its %" PRId64
                   " inputs; --as-stored converts the tensors without applying any scale",
                   factors->name, factors->count);
  }
  self->steps[index].action = ACTION_FOLD;
  self->steps[weight].factors = factors;
  self->steps[weight].divides = divides;
  return 0;
}

// AWQ divides an activation's output by <mlp>.<activation>.scales. The layer that reads it is the
// one of <mlp> with that many inputs. -1 if there is not exactly one.
static int64_t find_reader(const planner *self, int64_t index, int module_bytes) {
  const nbk_safetensors_entry *factors = &self->tensors[index];
  const int bytes = parent_bytes(factors->name, (size_t)module_bytes) + 1;
  int64_t reader = -1;
  for (int64_t direction = -1; direction <= 1; direction += 2) {
    for (int64_t i = index + direction; i >= 0 && i < self->count; i += direction) {
      if (strncmp(self->tensors[i].name, factors->name, (size_t)bytes) != 0) break;
      if (!takes_inputs(&self->tensors[i], factors)) continue;
      if (reader >= 0) return -1;
      reader = i;
    }
  }
  return reader;
}

// Whether the name is that of a quantized layer and a dot, or of a quantized stack and an
// underscore, and then more.
static bool is_under_quantized_weight(const planner *self, const char *name) {
  for (const char *end = name; (end = strpbrk(end, "._")); ++end) {
    const int64_t weight =
        find(self, "%.*s%s", (int)(end - name), name, *end == '.' ? ".weight" : "");
    if (weight >= 0 && is_quantized(&self->tensors[weight])) return true;
  }
  return false;
}

// The library has refused any tensor of a quantized layer that changes its weight in an unknown
// way. So the scales that are left are for its inputs: to apply, or only to round them by.
static int plan_leftover(const planner *self, int64_t index) {
  static const char *const of_a_layer[] = {"*scale*",   "*amax",        "*zero_point",
                                           "[kv]_bias", "weight_shape", NULL};
  const nbk_safetensors_entry *tensor = &self->tensors[index];
  const int bytes = parent_bytes(tensor->name, tensor->name_bytes);
  if (bytes < 0) return 0;
  const char *leaf = tensor->name + bytes + 1;
  const int64_t weight = find(self, "%.*s.weight", bytes, tensor->name);
  if (matches(leaf, "*pre_quant_scale")) return fold(self, index, weight, false);
  if (weight < 0 && matches(leaf, "scales"))
    return fold(self, index, find_reader(self, index, bytes), true);
  if (nbk_is_attention_scale(leaf) ||
      (matches_any(leaf, of_a_layer) && is_under_quantized_weight(self, tensor->name)))
    self->steps[index].action = ACTION_DROP;
  return 0;
}

// Chains <prefix>.<n>.<part>.weight for every expert n, and returns how many there are.
static int64_t chain_experts(const planner *self, int64_t first, int prefix_bytes,
                             const char *const *parts) {
  const nbk_safetensors_entry *like = &self->tensors[first];
  int64_t last = first;
  for (int64_t matrix = 1;; ++matrix) {
    const int64_t part = matrix % self->steps[first].parts;
    const int64_t expert = matrix / self->steps[first].parts;
    const int64_t next =
        find(self, "%.*s.%" PRId64 ".%s.weight", prefix_bytes, like->name, expert, parts[part]);
    self->steps[last].next = next;
    if (next < 0) return part == 0 ? expert : -1;
    const nbk_safetensors_entry *tensor = &self->tensors[next];
    if (self->steps[next].action != ACTION_CAST || tensor->rank != 2 ||
        memcmp(tensor->shape, like->shape, 2 * sizeof *like->shape) != 0) {
      return -1;
    }
    self->steps[last = next].action = ACTION_STACKED;
  }
}

// Quantized checkpoints keep their experts apart even where the plain model must have them stacked.
static int add_stack(const planner *self, shards *out, int64_t index, nbk_dtype to,
                     bool transposed) {
  static const char *const gate_and_up[] = {"gate_proj", "up_proj"};
  static const char *const down[] = {"down_proj"};
  const nbk_safetensors_entry *tensor = &self->tensors[index];
  const bool is_down = matches(tensor->name, "*.down_proj.weight");
  const int prefix_bytes = (int)(strlen(tensor->name) - strlen(".0.down_proj.weight"));
  convert_step *step = &self->steps[index];
  step->action = ACTION_STACK;
  step->transposed = transposed;
  step->parts = is_down ? 1 : 2;
  int64_t shape[] = {chain_experts(self, index, prefix_bytes, is_down ? down : gate_and_up), 0, 0};
  if (shape[0] < 0)
    return failure("the experts beside \"%s\" are not all alike, so they cannot be stacked",
                   tensor->name);
  shape[1 + transposed] = step->parts * tensor->shape[0];
  shape[2 - transposed] = tensor->shape[1];
  const nbk_safetensors_entry stack = {
      .name = tensor->name, .name_bytes = (uint64_t)prefix_bytes, .shape = shape, .rank = 3};
  return shards_add(out, &stack, is_down ? ".down_proj" : ".gate_up_proj", to, false);
}

// gpt-oss exports <name>_blocks as [experts, N, K], and its plain model has <name>, transposed.
static int add_transposed(const planner *self, shards *out, int64_t index, nbk_dtype to) {
  nbk_safetensors_entry stack = self->tensors[index];
  const int64_t shape[] = {stack.shape[0], stack.shape[2], stack.shape[1]};
  self->steps[index].action = ACTION_TRANSPOSE;
  stack.name_bytes -= strlen(".weight");
  stack.shape = shape;
  return shards_add(out, &stack, "", to, false);
}

static int add_output(const planner *self, shards *out, int64_t index, nbk_dtype to,
                      expert_layout layout) {
  static const char *const first_experts[] = {"*.experts.0.gate_proj.weight",
                                              "*.experts.0.down_proj.weight", NULL};
  const nbk_safetensors_entry *tensor = &self->tensors[index];
  const convert_action action = self->steps[index].action;
  self->steps[index].output = out->tensor_count;
  if (action == ACTION_COPY || action == ACTION_KEEP_WIDE)
    return shards_add(out, tensor, "", NBK_DTYPE_NONE, false);
  if (action != ACTION_CAST) return 0;
  if (tensor->rank == 3 && matches(tensor->type, "mxfp4") &&
      matches(tensor->name, "*.experts.*.weight"))
    return add_transposed(self, out, index, to);
  if ((layout == EXPERTS_STACKED || layout == EXPERTS_LLAMA4) && tensor->rank == 2 &&
      tensor->count > 0 && matches_any(tensor->name, first_experts)) {
    return add_stack(self, out, index, to, layout == EXPERTS_LLAMA4);
  }
  return shards_add(out, tensor, "", to, false);
}

// GGUF's own types, such as Q4_K, are in capitals, and its tensors are not transformers'.
static bool has_quantized_layers(const planner *self) {
  for (int64_t i = 0; i < self->count; ++i) {
    if (is_quantized(&self->tensors[i]) && matches(self->tensors[i].type, "[a-z]*")) return true;
  }
  return false;
}

int plan_conversion(convert_step *steps, shards *out, const input *from,
                    const convert_options *options) {
  const planner self = {steps, from, from->contents->tensors, from->contents->tensor_count};
  const bool quantized = has_quantized_layers(&self);
  for (int64_t i = 0; i < self.count; ++i) {
    if (is_quantized(&self.tensors[i]) || is_float(&self.tensors[i])) steps[i].action = ACTION_CAST;
  }
  for (int64_t i = 0; quantized && i < self.count; ++i) {
    if (!is_quantized(&self.tensors[i])) TRY(plan_leftover(&self, i));
  }
  if (from->config && !options->as_stored && (options->to == NBK_F16 || options->to == NBK_BF16))
    keep_wide_tensors(&self);
  const expert_layout layout = quantized ? expert_layout_of(from->config) : EXPERTS_UNKNOWN;
  for (int64_t i = 0; i < self.count; ++i) TRY(add_output(&self, out, i, options->to, layout));
  return 0;
}
