#include "cpp/kernels/common/host/logits_check.h"

#include <inttypes.h>
#include <math.h>

#include "cpp/kernels/common/math/row_floats.h"
#include "cpp/tensor/error.h"

nbk_status nbk_check_logits(const char *op, const nbk_rows *logits, int64_t row, int32_t columns) {
  bool is_all_masked = true;
  for (int32_t column = 0; column < columns; ++column) {
    const float logit = nbk_float_in(logits, row, column);
    if (isnan(logit))
      return NBK_FAIL(NBK_INVALID, op, "logits[%" PRId64 ", %d] is NaN", row, column);
    is_all_masked &= logit == -INFINITY;
  }
  if (!is_all_masked) return NBK_OK;
  return NBK_FAIL(NBK_INVALID, op, "row %" PRId64 " of logits has nothing above -infinity", row);
}
