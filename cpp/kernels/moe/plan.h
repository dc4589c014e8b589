// A validated mixture of experts whose output has elements, as both back ends take it.
#ifndef CPP_KERNELS_MOE_PLAN_H
#define CPP_KERNELS_MOE_PLAN_H

#include <nibkern/kernels/common/activation.h>

#include "cpp/kernels/moe/stack/layout.h"

NBK_BEGIN_C

typedef struct nbk_moe_plan {
  int64_t tokens;   // T
  int32_t choices;  // k, which may be 0.
  // The stacks hold `routed` experts, whose ids start at `first_expert`, and then `shared` more.
  int32_t routed;
  int32_t shared;
  int32_t first_expert;
  int32_t all_experts;  // Never 0 for "the same".
  nbk_rows out;
  nbk_rows x;
  nbk_rows ids;
  nbk_rows weights;
  nbk_rows residual;
  nbk_rows norm;         // One row.
  nbk_rows shared_gate;  // One row, with a column for each token.
  nbk_rows gate_bias;
  nbk_rows up_bias;
  nbk_rows down_bias;
  float epsilon;
  float limit;  // As nbk_activate_pair takes it.
  nbk_activation activation;
  nbk_faults faults;
  // On a GPU. Neither has 0 rows or columns.
  nbk_gpu_stack up;
  nbk_gpu_stack down;
} nbk_moe_plan;

enum { NBK_SKIPPED = -1, NBK_BAD_ID = -2 };

// The place in the stacks of a token's choice, or of a shared expert after those, which has no id.
// It may also be NBK_SKIPPED or NBK_BAD_ID.
NBK_INLINE int32_t nbk_expert_of(const nbk_moe_plan *plan, int32_t choice, int64_t id) {
  if (choice >= plan->choices) return plan->routed + choice - plan->choices;
  if (id >= plan->all_experts) return NBK_BAD_ID;
  const bool is_held = id >= plan->first_expert && id - plan->first_expert < plan->routed;
  return is_held ? (int32_t)id - plan->first_expert : NBK_SKIPPED;
}

// A GPU's workspace for this plan, and any with fewer tokens or choices. It reads only `tokens`,
// `choices`, `routed`, `shared` and the stacks' layouts.
uint64_t nbk_moe_workspace_bytes(const nbk_moe_plan *plan);

nbk_status nbk_moe_cuda(const nbk_moe_plan *plan, const nbk_launch_context *context);
nbk_status nbk_moe_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_MOE_PLAN_H
