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
  // These four are as in nbk_route_options.
  nbk_route_score score;
  float scale;
  int32_t groups, kept_groups;
  bool has_selection_bias;  // A group then scores the sum of its best two.
  int64_t shared_width;     // Of an expert that every token takes, or 0.
  bool has_shared_gate;
  bool beside_mlp;  // As in Gemma 4: they form a branch with the MLP, and have their own norms.
} llama_expert_config;

// The heads of a layer's attention.
typedef struct llama_heads {
  int64_t count;
  int64_t kv_count;
  int64_t size;
  bool k_is_v;  // They come from one projection.
} llama_heads;

// MLA. The cache has one head, of `rank` elements and then RoPE's, and head_size is their sum.
typedef struct llama_latent_config {
  int64_t rank;       // 0 without MLA.
  int64_t q_rank;     // 0 if Q is projected in one step.
  int64_t nope_size;  // The part of a head of Q or K that is not rotated.
  int64_t v_size;
} llama_latent_config;

// The gated delta net, which some layers have in place of attention.
typedef struct llama_delta_config {
  int64_t k_heads;  // 0 if no layer has.
  int64_t v_heads;
  int64_t k_size;
  int64_t v_size;
  int64_t taps;  // Of the convolution.
  bool layers[LLAMA_MAX_LAYERS];
} llama_delta_config;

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
  llama_features has;
  nbk_activation activation;  // Of the MLP. By default SiLU.
  float softmax_scale;        // By default 1 / sqrt(head size).
  float logit_cap;            // 0 for none.
  // Of the layers that ignore the window. Zeroed, they are those of the other layers.
  llama_heads global_heads;
  llama_rope global_rope;
  llama_latent_config latent;
  llama_delta_config delta;
} llama_config;

static inline bool llama_has_experts(const llama_config *config, int64_t layer) {
  return config->experts.count > 0 && !config->experts.dense[layer];
}

static inline bool llama_has_mlp(const llama_config *config, int64_t layer) {
  return !llama_has_experts(config, layer) || config->experts.beside_mlp;
}

static inline llama_heads llama_heads_of(const llama_config *config, bool is_global) {
  if (is_global && config->global_heads.size > 0) return config->global_heads;
  return (llama_heads){config->heads, config->kv_heads, .size = config->head_size};
}

static inline const llama_rope *llama_rope_of(const llama_config *config, bool is_global) {
  return is_global && config->global_rope.theta > 0 ? &config->global_rope : &config->rope;
}

// Those of the convolution: Q, K and V.
static inline int64_t llama_delta_channels(const llama_delta_config *delta) {
  return 2 * delta->k_heads * delta->k_size + delta->v_heads * delta->v_size;
}

#endif  // EXAMPLES_LLAMA_CONFIG_H
