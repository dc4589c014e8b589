// The rule for sub-byte outputs.
#ifndef CPP_KERNELS_COMMON_HOST_RUN_H
#define CPP_KERNELS_COMMON_HOST_RUN_H

#include "cpp/tensor/walk.h"

// Finds how many steps of the walk write consecutive elements of `out`. Refuses a sub-byte output
// in which two such runs, and so two GPU threads, would share a byte.
nbk_status nbk_find_run(const char *op, const nbk_view *out, const nbk_walk *walk, int64_t *run);

#endif  // CPP_KERNELS_COMMON_HOST_RUN_H
