// Checks one rank's arguments to a transfer, and makes its plan.
#ifndef CPP_COMM_VALIDATE_H
#define CPP_COMM_VALIDATE_H

#include "cpp/comm/plan.h"

// `exec` has been read.
nbk_status nbk_plan_transfer(const nbk_comm_call *call, const nbk_exec *exec,
                             const nbk_quantized *out, const nbk_quantized *in,
                             const nbk_split *split, nbk_comm_plan *plan);

#endif  // CPP_COMM_VALIDATE_H
