// The model families: what their layers have, and transformers' defaults for their config.json.
#ifndef EXAMPLES_LLAMA_FAMILY_H
#define EXAMPLES_LLAMA_FAMILY_H

#include <nibkern.h>

// A feature that a key of config.json turns on or off. With no key, `value` always holds.
typedef struct llama_switch {
  bool value;
  const char *key;
} llama_switch;

// The same for a number. With neither, the family has no such setting.
typedef struct llama_number {
  double value;
  const char *key;
} llama_number;

// What a family's layers have, whatever its config.json says.
typedef struct llama_features {
  bool norm_offset;      // A norm's weight is 1 + w, but for a delta net's gated norm.
  bool branch_norms;     // Each branch is normalised before it joins the residual.
  bool embedding_scale;  // By sqrt(width).
  bool layer_scale;      // A number multiplies each layer's result.
  bool v_norm;           // Of each head, with no weight.
  bool attention_gate;   // Each head of Q is followed by one whose sigmoid gates attention.
} llama_features;

// The layers that have the window, if there is one. layer_types overrides all but the last.
typedef enum llama_sliding_layers {
  LLAMA_SLIDE_BY_DEFAULT,
  LLAMA_SLIDE_FROM_MAX_WINDOW_LAYERS,
  LLAMA_SLIDE_ALWAYS
} llama_sliding_layers;

// The names and forms that a family's routers and experts may be stored in. experts.c lists them.
typedef enum llama_expert_layout {
  LLAMA_EXPERTS_APART_OR_JOINED,
  LLAMA_EXPERTS_INTERLEAVED
} llama_expert_layout;

typedef enum llama_grouping {
  LLAMA_NO_GROUPS,
  LLAMA_GROUPS_BY_TOPK_METHOD,
  LLAMA_GROUPS_WITH_SELECTION_BIAS
} llama_grouping;

typedef struct llama_family_experts {
  int64_t count;              // 0 if the config must give it.
  const char *count_keys[2];  // Two names for one setting. The second wins.
  int64_t top_k;
  const char *top_k_key;  // By default num_experts_per_tok.
  llama_number width;     // By default intermediate_size.
  llama_switch renormalizes;
  bool has_dense_layers;  // It reads mlp_only_layers and decoder_sparse_step.
  bool has_biases;
  nbk_activation activation;  // By default that of hidden_act.
  double limit;               // swiglu_limit, if the activation has one.
  llama_expert_layout layout;
  llama_number first_layer;
  nbk_route_score score;
  llama_grouping grouping;
  llama_number scale;               // Of the chosen experts' weights.
  llama_number shared_count;        // The shared expert is as wide as so many others,
  llama_number gated_shared_width;  // or has this width and a sigmoid gate.
  const char *beside_mlp_key;       // If this is true, each layer has both. Otherwise none has.
} llama_family_experts;

// A size of 0 is the one that the other sizes imply.
typedef struct llama_family {
  const char *type;
  const char *architecture;
  // The same two of the multimodal model whose text_config it is, or NULL.
  const char *outer_type, *outer_architecture;
  const char *own_code;  // The start of an auto_map that transformers' own class stands in for.
  // JSON objects, or NULL: values for absent keys, and a list of those that each key may have.
  const char *defaults, *supported;
  int64_t layers, width, mlp_width, vocabulary;
  int64_t heads, kv_heads, head_size, max_positions;
  double epsilon;
  double theta;
  const char *rope_parameters;  // JSON, or NULL for no scaling.
  double global_theta;          // If not 0, the layers with no window have their own RoPE.
  bool has_partial_rope;
  int64_t window;
  const char *window_switch;  // A key that must be true for the window to count, or NULL.
  llama_sliding_layers sliding_layers;
  bool window_is_limit;
  llama_number full_interval;   // Without layer_types, each run of so many ends in a full layer.
  bool has_delta_net;           // In the layers between the full ones.
  bool has_global_heads;        // The layers with no window have their own, and one is the last.
  bool has_latent;              // Its attention is MLA.
  llama_switch interleaves;     // MLA's RoPE.
  llama_number score_variance;  // Scores are divided by its root. By default the head size.
  bool caps_logits;
  nbk_activation activation;  // By default that of hidden_act.
  llama_switch qkv_bias, output_bias, mlp_bias;
  bool qk_norm;
  bool sinks;
  llama_features has;
  llama_family_experts experts;
} llama_family;

// Ends at one with no type.
extern const llama_family llama_families[];

#endif  // EXAMPLES_LLAMA_FAMILY_H
