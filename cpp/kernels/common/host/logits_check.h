// Refuses the logits that a GPU would report as a fault, for the CPU with no status word.
#ifndef CPP_KERNELS_COMMON_HOST_LOGITS_CHECK_H
#define CPP_KERNELS_COMMON_HOST_LOGITS_CHECK_H

#include <nibkern/tensor/status.h>

#include "cpp/kernels/common/host/rows.h"

// A row must have no NaN, and something above -infinity.
nbk_status nbk_check_logits(const char *op, const nbk_rows *logits, int64_t row, int32_t columns);

#endif  // CPP_KERNELS_COMMON_HOST_LOGITS_CHECK_H
