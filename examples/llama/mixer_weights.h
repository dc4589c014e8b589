// The weights of a layer's first branch, which mixes tokens: attention, MLA or a delta net.
#ifndef EXAMPLES_LLAMA_MIXER_WEIGHTS_H
#define EXAMPLES_LLAMA_MIXER_WEIGHTS_H

#include "examples/llama/loader.h"

// Views that a family lacks are zeroed.
typedef struct llama_attention {
  nbk_view q_norm, k_norm;
  nbk_view sinks;
} llama_attention;

typedef struct llama_latent {
  nbk_view q_norm;  // These two only if Q has a rank.
  llama_linear q_up;
  nbk_view kv_norm;
  // kv_b_proj, as a matrix for each head. The first takes Q to the latent space, and the second
  // takes attention's result from it.
  llama_linear k_up, v_up;
} llama_latent;

typedef struct llama_delta {
  nbk_view taps;  // [channels, taps]
  nbk_view a_log, dt_bias, norm;
} llama_delta;

typedef struct llama_mixer_weights {
  // Attention: Q, K and V. MLA: Q or its latent, and the cache's row. Delta net: QKV, z, b and a.
  llama_projection input;
  union {
    llama_attention attention;
    llama_latent latent;
    llama_delta delta;
  };
  llama_linear output;
} llama_mixer_weights;

// `out` is zeroed, and the loader's prefix is the layer's.
bool llama_load_mixer(const llama_loader *loader, llama_mixer_weights *out,
                      const llama_config *config, int64_t layer);

#endif  // EXAMPLES_LLAMA_MIXER_WEIGHTS_H
