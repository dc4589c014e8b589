// A model's config from a GGUF file.
#ifndef EXAMPLES_LLAMA_GGUF_CONFIG_H
#define EXAMPLES_LLAMA_GGUF_CONFIG_H

#include <nibkern/io/model.h>

#include "examples/llama/config.h"

#define LLAMA_GGUF_ROPE_DIVISORS "rope_freqs.weight"

// Whether the path names a file, and not a model's folder.
bool llama_is_gguf(const char *path);

// Reads the keys as llama.cpp does, and refuses what the engine would compute wrongly. The tensors
// that are present decide the biases and the tie.
bool llama_read_gguf_config(llama_config *out, const nbk_model *file);

#endif  // EXAMPLES_LLAMA_GGUF_CONFIG_H
