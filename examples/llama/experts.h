// A layer's router, and this rank's experts.
#ifndef EXAMPLES_LLAMA_EXPERTS_H
#define EXAMPLES_LLAMA_EXPERTS_H

#include "examples/llama/config.h"
#include "examples/llama/loader.h"

typedef struct llama_experts {
  llama_linear router;
  nbk_stack up;  // With the gates.
  nbk_stack down;
  nbk_view gate_bias, up_bias, down_bias;  // Zeroed if there are none.
} llama_experts;

// `out` is zeroed, and the loader's prefix is the layer's.
bool llama_load_experts(const llama_loader *loader, llama_experts *out, const llama_config *config);

#endif  // EXAMPLES_LLAMA_EXPERTS_H
