// A layer's router, and this rank's experts.
#ifndef EXAMPLES_LLAMA_EXPERTS_H
#define EXAMPLES_LLAMA_EXPERTS_H

#include "examples/llama/config.h"
#include "examples/llama/loader.h"

typedef struct llama_stacks {
  nbk_stack up;  // With the gates.
  nbk_stack down;
} llama_stacks;

// Views that a family lacks are zeroed.
typedef struct llama_experts {
  llama_projection router;  // The shared expert's gate follows the experts' logits.
  nbk_view selection_bias;
  llama_stacks stacks;
  nbk_view gate_bias, up_bias, down_bias;
  // Only rank 0 has the shared expert. It is the last of the stacks if it has their width and
  // scheme, and otherwise has its own.
  bool ends_in_shared;
  llama_stacks shared;
  // Beside an MLP: the norms of their input and of the router's, and a weight for each.
  nbk_view norm, router_norm, scales;
} llama_experts;

// `out` is zeroed, and the loader's prefix is the layer's.
bool llama_load_experts(const llama_loader *loader, llama_experts *out, const llama_config *config);

#endif  // EXAMPLES_LLAMA_EXPERTS_H
