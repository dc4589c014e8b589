// A model's weights on the device.
#ifndef EXAMPLES_LLAMA_WEIGHTS_H
#define EXAMPLES_LLAMA_WEIGHTS_H

#include "examples/llama/experts.h"

// Views that a family lacks are zeroed.
typedef struct llama_attention {
  llama_linear qkv[3];
  int qkv_count;  // 1 if Q, K and V are joined, and otherwise 3.
  nbk_view q_norm, k_norm;
  nbk_view sinks;
  llama_linear output;
} llama_attention;

typedef struct llama_mlp {
  llama_linear gate;
  llama_linear up;
  llama_linear down;
} llama_mlp;

typedef struct llama_layer {
  nbk_view attention_norm;
  llama_attention attention;
  nbk_view mlp_norm;
  union {  // As llama_has_experts says.
    llama_mlp mlp;
    llama_experts experts;
  };
} llama_layer;

typedef struct llama_weights {
  llama_linear embedding;
  llama_layer *layers;
  nbk_view norm;
  llama_linear head;
} llama_weights;

// `options` has its defaults filled in, and `config` is the whole model's. With a team, `out` is
// this rank's share of it.
bool llama_load_weights(llama_weights *out, const llama_config *config, const llama_source *source,
                        const llama_placement *place, const llama_options *options);

#endif  // EXAMPLES_LLAMA_WEIGHTS_H
