// Checks an op's activation and its limit.
#ifndef CPP_KERNELS_COMMON_HOST_ACTIVATION_CHECK_H
#define CPP_KERNELS_COMMON_HOST_ACTIVATION_CHECK_H

#include <nibkern/kernels/common/activation.h>

#include "cpp/tensor/check.h"

NBK_BEGIN_C

// `name` is the activation's. `limit` becomes what nbk_activate_pair takes.
nbk_status nbk_check_activation(const char *op, const char *name, nbk_activation activation,
                                bool is_gated, float *limit);

NBK_END_C

#endif  // CPP_KERNELS_COMMON_HOST_ACTIVATION_CHECK_H
