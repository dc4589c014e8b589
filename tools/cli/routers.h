// Finds the routers of a mixture of experts by shape and place. A router's few weights decide which
// experts run, so rounding them changes a model far more than their size suggests.
#ifndef TOOLS_CLI_ROUTERS_H
#define TOOLS_CLI_ROUTERS_H

#include "tools/cli/input.h"

typedef enum moe_part {
  MOE_NONE,
  MOE_EXPERT,  // A tensor of one numbered expert.
  MOE_STACK,   // A matrix for each expert, in one tensor.
  MOE_ROUTER,
} moe_part;

// Fills a zeroed part for each of the model's tensors.
void find_moe_parts(moe_part *parts, const input *model);

#endif  // TOOLS_CLI_ROUTERS_H
