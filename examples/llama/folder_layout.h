// Where a folder keeps the text model, which may be a part of a multimodal one.
#ifndef EXAMPLES_LLAMA_FOLDER_LAYOUT_H
#define EXAMPLES_LLAMA_FOLDER_LAYOUT_H

#include <nibkern/io/model.h>
#include <stddef.h>

// The stored name of what a text model alone would call `name`.
void llama_folder_name(char *out, size_t bytes, const nbk_model *folder, const char *name);

// As nbk_model_find, by that name.
int64_t llama_folder_find(const nbk_model *folder, const char *name);

// Whether a stored tensor belongs to an encoder of images or sound, or to a module that predicts
// further tokens. Neither has a part in a text's logits.
bool llama_folder_is_extra(const nbk_model *folder, const char *stored);

#endif  // EXAMPLES_LLAMA_FOLDER_LAYOUT_H
