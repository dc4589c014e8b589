// The steps from nbk_route's arguments to its plan, which nbk_routed_moe takes too. Messages call
// the options `name`.
#ifndef CPP_KERNELS_MOE_ROUTE_REQUEST_H
#define CPP_KERNELS_MOE_ROUTE_REQUEST_H

#include <nibkern/kernels/moe/route/route.h>

#include "cpp/kernels/common/host/operands.h"
#include "cpp/kernels/moe/route/plan.h"

// Checks and lists the views, which have `tokens` rows unless that is negative. It fills in all of
// the plan but its faults.
nbk_status nbk_add_route_operands(nbk_operands *operands, const nbk_view *ids,
                                  const nbk_view *weights, const nbk_view *logits, int64_t tokens,
                                  const char *name, const nbk_route_options *options,
                                  nbk_route_plan *plan);

// For the CPU with no status word.
nbk_status nbk_refuse_route_faults(const char *op, const char *name, const nbk_route_plan *plan);

#endif  // CPP_KERNELS_MOE_ROUTE_REQUEST_H
