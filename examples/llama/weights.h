// A model's weights on the device.
#ifndef EXAMPLES_LLAMA_WEIGHTS_H
#define EXAMPLES_LLAMA_WEIGHTS_H

#include "examples/llama/config.h"
#include "examples/llama/matrix.h"
#include "examples/llama/options.h"
#include "examples/llama/source.h"

typedef struct llama_linear {
  nbk_weight weight;
  nbk_view bias;  // Zeroed if there is none.
} llama_linear;

typedef struct llama_layer {
  nbk_view attention_norm;
  llama_linear qkv[3];
  int qkv_count;  // 1 if Q, K and V are joined, and otherwise 3.
  llama_linear output;
  nbk_view mlp_norm;
  llama_linear gate;
  llama_linear up;
  llama_linear down;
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
