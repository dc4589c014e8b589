// The mixture of experts on the CPU.
#ifndef CPP_KERNELS_MOE_CPU_EXPERTS_H
#define CPP_KERNELS_MOE_CPU_EXPERTS_H

#include "cpp/kernels/moe/plan.h"
#include "cpp/kernels/moe/stack/desc.h"

// As nbk_moe_workspace_bytes is for a GPU.
uint64_t nbk_moe_cpu_workspace_bytes(const nbk_moe_plan *plan, const nbk_stack_desc *up,
                                     const nbk_stack_desc *down);

// Whether they have tables or group indices, which must agree.
bool nbk_can_experts_differ(const nbk_stack_desc *stack);

// Refuses a bad id unless there is a status word, and experts whose tables or group indices differ.
nbk_status nbk_moe_cpu_check(const nbk_moe_plan *plan, const nbk_stack_desc *up,
                             const nbk_stack_desc *down, const nbk_launch_context *context);

// It starts with that check.
nbk_status nbk_moe_cpu(const nbk_moe_plan *plan, const nbk_stack_desc *up,
                       const nbk_stack_desc *down, const nbk_launch_context *context);

#endif  // CPP_KERNELS_MOE_CPU_EXPERTS_H
