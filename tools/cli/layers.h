// Decides which of a model's tensors to quantize, and in what groups. A checkpoint does not say
// what kind of layer a tensor belongs to, so this goes by the names that transformers uses.
#ifndef TOOLS_CLI_LAYERS_H
#define TOOLS_CLI_LAYERS_H

#include <nibkern/io/safetensors.h>
#include <stddef.h>

#include "tools/cli/options.h"

// Whether the tensor is "<layer>.weight", with two axes.
bool is_weight_matrix(const nbk_safetensors_entry *tensor);

// The length of such a tensor's "<layer>".
size_t layer_name_bytes(const nbk_safetensors_entry *tensor);

// What marks the encoders of images and sound, which are left alone. NULL ends the list.
extern const char *const encoder_words[];

// Whether the text is in any tensor's name.
bool names_a_tensor(const char *text, const nbk_safetensors_contents *model);

bool should_quantize(const nbk_safetensors_entry *tensor, const quantize_options *options);

// Both return 0, or the exit status after printing what is wrong.
int check_layers(const nbk_safetensors_contents *model, const quantize_options *options);

// Makes options->group_size one that divides every width, or 0.
int settle_group_size(quantize_options *options, const nbk_safetensors_contents *model);

#endif  // TOOLS_CLI_LAYERS_H
