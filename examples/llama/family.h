// The model families: what their layers have, and transformers' defaults for their config.json.
#ifndef EXAMPLES_LLAMA_FAMILY_H
#define EXAMPLES_LLAMA_FAMILY_H

#include <nibkern.h>

// A feature that a key of config.json turns on or off. With no key, `value` always holds.
typedef struct llama_switch {
  bool value;
  const char *key;
} llama_switch;

// The layers that have the window, if there is one. layer_types overrides all but the last.
typedef enum llama_sliding_layers {
  LLAMA_SLIDE_BY_DEFAULT,
  LLAMA_SLIDE_FROM_MAX_WINDOW_LAYERS,
  LLAMA_SLIDE_EVEN_LAYERS,
  LLAMA_SLIDE_ALWAYS
} llama_sliding_layers;

// The names and forms that a family's routers and experts may be stored in. experts.c lists them.
typedef enum llama_expert_layout {
  LLAMA_EXPERTS_APART_OR_JOINED,
  LLAMA_EXPERTS_INTERLEAVED
} llama_expert_layout;

typedef struct llama_family_experts {
  int64_t count;              // 0 in a family that has none.
  const char *count_keys[2];  // Two names for one setting. The second wins.
  int64_t top_k;
  int64_t width;  // moe_intermediate_size. With 0, experts are as wide as intermediate_size.
  llama_switch renormalizes;
  bool has_dense_layers;  // It reads mlp_only_layers and decoder_sparse_step.
  bool has_biases;
  nbk_activation activation;  // By default that of hidden_act.
  double limit;               // swiglu_limit, if the activation has one.
  llama_expert_layout layout;
} llama_family_experts;

// A size of 0 is the one that the other sizes imply.
typedef struct llama_family {
  const char *type;
  const char *architecture;
  int64_t layers, width, mlp_width, vocabulary;
  int64_t heads, kv_heads, head_size, max_positions;
  double epsilon;
  double theta;
  const char *rope_parameters;  // JSON, or NULL for no scaling.
  int64_t window;
  const char *window_switch;  // A key that must be true for the window to count, or NULL.
  llama_sliding_layers sliding_layers;
  bool window_is_limit;
  llama_switch qkv_bias, output_bias, mlp_bias;
  bool qk_norm;
  bool sinks;
  llama_family_experts experts;
} llama_family;

// Ends at one with no type.
extern const llama_family llama_families[];

#endif  // EXAMPLES_LLAMA_FAMILY_H
