// What a layer keeps of earlier tokens: pages of K and V, or a recurrent state for each request.
#ifndef EXAMPLES_LLAMA_MEMORY_H
#define EXAMPLES_LLAMA_MEMORY_H

#include "examples/llama/config.h"
#include "examples/llama/options.h"
#include "examples/llama/pool.h"

// The kind that the layer lacks is zeroed.
typedef struct llama_memory {
  nbk_cache k, v;
  nbk_view states, conv_states;  // Each has a slot for each request and each guess.
} llama_memory;

// `out` is zeroed, and `options` has its defaults filled in.
bool llama_memory_create(llama_memory *out, llama_pool *pool, const llama_config *config,
                         const llama_options *options, int64_t layer, int64_t pages);

#endif  // EXAMPLES_LLAMA_MEMORY_H
