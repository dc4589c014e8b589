// Decides which of a model's tensors to quantize, and in what groups. A checkpoint does not say
// what kind of layer a tensor belongs to, so this goes by shapes and by transformers' names.
#ifndef TOOLS_CLI_LAYERS_H
#define TOOLS_CLI_LAYERS_H

#include "tools/cli/options.h"
#include "tools/cli/routers.h"

// What one tensor becomes.
typedef struct layer {
  // How many quantized matrices [rows, width]: 0 if it is copied, and more than 1 only for a stack.
  int64_t matrices;
  int64_t rows, width;
  // A stack "<experts>.<name>" becomes "<experts>.<n>.<part>.weight" for each of its parts.
  int part_count;  // 0 if it is no stack.
  const char *parts[2];
  int part_bytes;
  int experts_bytes;
  bool transposed;  // The stack is [experts, K, N].
} layer;

typedef struct layers {
  const input *model;
  layer *items;     // One for each of the model's tensors.
  moe_part *parts;  // Likewise.
  int64_t widest;
  bool is_mixture;
  bool has_experts;  // Among the quantized matrices.
} layers;

// Whether the tensor is "<layer>.weight", with two axes.
bool is_weight_matrix(const nbk_safetensors_entry *tensor);

// What marks the encoders of images and sound, which are left alone. NULL ends the list.
extern const char *const encoder_words[];

// Whether the text is in any tensor's name.
bool names_a_tensor(const char *text, const nbk_safetensors_contents *model);

// Also settles options->zero_points, and makes options->group_size one that divides every width, or
// 0. Free the layers either way.
int layers_plan(layers *self, const input *model, quantize_options *options);

// Names, on standard error, the stacks of experts that are copied though --keep did not ask.
void layers_report(const layers *self, const quantize_options *options);

void layers_free(layers *self);

#endif  // TOOLS_CLI_LAYERS_H
