// A model's weights on the device.
#ifndef EXAMPLES_LLAMA_WEIGHTS_H
#define EXAMPLES_LLAMA_WEIGHTS_H

#include "examples/llama/experts.h"
#include "examples/llama/mixer_weights.h"

typedef struct llama_mlp {
  llama_linear gate;
  llama_linear up;
  llama_linear down;
} llama_mlp;

// What a family lacks is zeroed.
typedef struct llama_layer {
  nbk_view mixer_norm;
  llama_mixer_weights mixer;
  nbk_view mlp_norm;
  llama_mlp mlp;
  llama_experts experts;
  // Of each branch's result, and in a layer with both an MLP and experts of each one's.
  nbk_view after_mixer, after_feed_forward;
  nbk_view after_mlp, after_experts;
  float scale;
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
