// The direct kernels' blocks and shared memory. ../README.md explains them.
#ifndef CPP_KERNELS_MOE_DIRECT_CONFIG_H
#define CPP_KERNELS_MOE_DIRECT_CONFIG_H

#include "cpp/kernels/moe/config.h"
#include "cpp/kernels/moe/route/plan.h"

NBK_BEGIN_C

enum {
  NBK_DIRECT_WARPS = 11,            // Consumers, at most.
  NBK_DIRECT_ROUTED_EXPERTS = 512,  // The most that a block can choose among.
};

typedef struct nbk_direct_config {
  int32_t token_blocks;  // The blocks of one token.
  int32_t warps;
  // In shared memory: x, or a row of h for each choice.
  int32_t x_at;
  int32_t x_pitch;
  int32_t norm_at;
  nbk_tiled_config ring;
} nbk_direct_config;

// Fills in those of NBK_UP and NBK_DOWN. Returns false if the plan is one for the sort.
bool nbk_choose_direct_configs(const nbk_moe_plan *plan, const nbk_resources *resources,
                               nbk_direct_config *configs);

// Whether each direct block should repeat this routing, to save its kernel.
bool nbk_suits_direct_blocks(const nbk_route_plan *route);

NBK_END_C

#endif  // CPP_KERNELS_MOE_DIRECT_CONFIG_H
