// nbk_route and then nbk_moe, as one op:
//
//   nbk_route(exec, ids, weights, logits, route_options);
//   nbk_moe(exec, out, x, ids, weights, up, down, options);
//
// Its results and faults are theirs, bit for bit, and their headers apply. It checks the arguments
// of both before it writes anything. For one token on a GPU it is one kernel fewer.
//
// Shapes     logits is [T, E], where E is at most the model's experts: options->all_experts, or
//            what 0 stands for there. ids and weights are never NULL.
// Strides    Any, and any alignment. The bytes that an output spans meet those of no other view,
//            but `out` may be exactly the residual, x or both.
// Workspace  What nbk_moe_workspace says.
#ifndef NIBKERN_KERNELS_MOE_ROUTED_MOE_ROUTED_MOE_H
#define NIBKERN_KERNELS_MOE_ROUTED_MOE_ROUTED_MOE_H

#include <nibkern/kernels/moe/moe.h>
#include <nibkern/kernels/moe/route/route.h>

NBK_BEGIN_C

// It writes `out`, `weights` and, unless they are given, `ids`. `exec` and either options may be
// NULL, for the defaults.
NBK_API nbk_status nbk_routed_moe(const nbk_exec *exec, const nbk_view *out, const nbk_view *ids,
                                  const nbk_view *weights, const nbk_view *logits,
                                  const nbk_view *x, const nbk_stack *up, const nbk_stack *down,
                                  const nbk_route_options *route_options,
                                  const nbk_moe_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_MOE_ROUTED_MOE_ROUTED_MOE_H
