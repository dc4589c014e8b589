// The shape and settings of a model.
#ifndef EXAMPLES_LLAMA_CONFIG_H
#define EXAMPLES_LLAMA_CONFIG_H

#include <nibkern.h>

#include "examples/llama/family.h"
#include "examples/llama/rope.h"

enum { LLAMA_MAX_LAYERS = 1024, LLAMA_MAX_EXPERTS = 1024, LLAMA_MAX_TOP_K = 64 };

typedef struct llama_expert_config {
  int64_t count;  // 0 if every layer has an MLP.
  int64_t top_k;
  int64_t width;
  nbk_activation activation;  // By default SiLU.
  float limit;
  llama_expert_layout layout;
  bool renormalizes;             // The chosen experts' weights add up to 1.
  bool has_biases;               // As has the router.
  bool dense[LLAMA_MAX_LAYERS];  // The layers that have an MLP all the same.
} llama_expert_config;

typedef struct llama_config {
  int64_t layers;
  int64_t width;
  int64_t mlp_width;  // 0 if every layer has experts.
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
  bool qk_norm;  // Each head of Q and K is normalised before RoPE.
  bool sinks;
  bool has_permuted_qk;  // A GGUF file stores their rows in another order.
  // transformers applies a Llama's window to its cache but not to its mask, so a context that
  // passes the window has no one right result.
  bool window_is_limit;
  bool full_attention[LLAMA_MAX_LAYERS];  // The layers that ignore the window.
  bool unpaired[LLAMA_MAX_LAYERS];  // Those whose gate and up differ in type, and so run apart.
  llama_expert_config experts;
} llama_config;

static inline bool llama_has_experts(const llama_config *config, int64_t layer) {
  return config->experts.count > 0 && !config->experts.dense[layer];
}

// Reads a Hugging Face folder's config.json as transformers does, and refuses what the engine
// would compute wrongly. If it ties the head, the weights have the last word on that.
bool llama_read_folder_config(llama_config *out, const char *folder);

#endif  // EXAMPLES_LLAMA_CONFIG_H
