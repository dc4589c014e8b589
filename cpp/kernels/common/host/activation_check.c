#include "cpp/kernels/common/host/activation_check.h"

#include <math.h>

#include "cpp/tensor/error.h"

nbk_status nbk_check_activation(const char *op, const char *name, nbk_activation activation,
                                bool is_gated, float *limit) {
  if (activation < NBK_ACTIVATION_NONE || activation > NBK_ACTIVATION_SOFT_CAP)
    return NBK_FAIL(NBK_INVALID, op, "%s is %d, which is no activation", name, activation);
  if (!(*limit >= 0)) {
    return NBK_FAIL(NBK_INVALID, op, "options->limit is %g; it must be positive, or 0",
                    (double)*limit);
  }
  if (activation == NBK_ACTIVATION_SOFT_CAP) {
    if (is_gated) return NBK_FAIL(NBK_INVALID, op, "NBK_ACTIVATION_SOFT_CAP takes no up");
    if (*limit > 0 && isfinite(*limit)) return NBK_OK;
    return NBK_FAIL(NBK_INVALID, op,
                    "options->limit is %g; NBK_ACTIVATION_SOFT_CAP needs a positive, finite one",
                    (double)*limit);
  }
  const bool is_oai = activation == NBK_ACTIVATION_SWIGLU_OAI;
  if (!is_gated && (is_oai || *limit > 0)) {
    return NBK_FAIL(NBK_INVALID, op, "%s needs both a gate and an up",
                    is_oai ? "NBK_ACTIVATION_SWIGLU_OAI" : "options->limit");
  }
  if (*limit == 0) *limit = is_oai ? 7.0F : INFINITY;
  return NBK_OK;
}
