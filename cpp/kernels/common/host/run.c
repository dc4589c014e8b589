#include "cpp/kernels/common/host/run.h"

#include <inttypes.h>

#include "cpp/tensor/check.h"

nbk_status nbk_find_run(const char *op, const nbk_view *out, const nbk_walk *walk, int64_t *run) {
  const int32_t bits = nbk_dtype_bits(out->dtype);
  int32_t axis = 0;
  *run = 1;
  while (axis < walk->rank && walk->axes[axis].step.out == *run) {
    *run *= walk->axes[axis++].extent;
  }
  if (axis == walk->rank) return NBK_OK;
  bool aligned = walk->start.out * bits % 8 == 0;
  for (; axis < walk->rank; ++axis) aligned &= walk->axes[axis].step.out * bits % 8 == 0;
  if (aligned) return NBK_OK;
  return NBK_FAIL(NBK_UNSUPPORTED, op,
                  "out is %s with offset %" PRId64
                  " and strides %s; a sub-byte output must be "
                  "contiguous, or have contiguous rows that each start a byte",
                  nbk_dtype_name(out->dtype), out->offset,
                  nbk_list_text(out->strides, out->rank).text);
}
