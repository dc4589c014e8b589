// The shape and settings of a Llama-family model.
#ifndef EXAMPLES_LLAMA_CONFIG_H
#define EXAMPLES_LLAMA_CONFIG_H

#include <nibkern.h>

#include "examples/llama/rope.h"

enum { LLAMA_MAX_LAYERS = 1024 };

typedef struct llama_config {
  int64_t layers;
  int64_t width;
  int64_t mlp_width;
  int64_t heads;
  int64_t kv_heads;
  int64_t head_size;
  int64_t vocabulary;
  int64_t max_positions;
  int64_t window;   // 0 if a token sees all those before it.
  nbk_dtype dtype;  // Of activations and plain weights: f16 or bf16.
  float epsilon;
  llama_rope rope;
  bool tied;           // The output head is the embedding table.
  bool has_only_head;  // That table is stored under the head's name.
  bool qkv_bias;
  bool output_bias;
  bool mlp_bias;
  // transformers applies a Llama's window to its cache but not to its mask, so a context that
  // passes the window has no one right result.
  bool window_is_limit;
  bool full_attention[LLAMA_MAX_LAYERS];  // The layers that ignore the window.
} llama_config;

// Reads a Hugging Face folder's config.json as transformers does, and refuses what the engine
// would compute wrongly. If it ties the head, the weights have the last word on that.
bool llama_read_config(llama_config *out, const char *folder);

#endif  // EXAMPLES_LLAMA_CONFIG_H
