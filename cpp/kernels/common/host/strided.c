#include "cpp/kernels/common/host/strided.h"

#include <inttypes.h>

nbk_strided nbk_strided_of(const nbk_view *view) {
  if (!view) return (nbk_strided){0};
  const nbk_format format = nbk_format_of(view->dtype);
  if (nbk_view_count(view) == 0) return (nbk_strided){.part.format = format};
  int64_t steps[4] = {0};
  for (int32_t axis = 0; axis < view->rank; ++axis)
    steps[4 - view->rank + axis] = view->shape[axis] == 1 ? 0 : view->strides[axis];
  return (nbk_strided){{view->data, view->offset, steps[3], format},
                       {steps[0], steps[1], steps[2]}};
}

bool nbk_rows_align(const nbk_strided *array, int32_t bytes) {
  const uint64_t bits = (uint64_t)array->part.format.bits;
  uint64_t starts = (uintptr_t)array->part.data * 8 + (uint64_t)array->part.start * bits;
  for (int i = 0; i < 3; ++i) starts |= (uint64_t)array->steps[i] * bits;
  return array->part.step == 1 && starts % ((uint64_t)bytes * 8) == 0;
}

nbk_status nbk_refuse_index(const char *op, const char *name, const nbk_strided *list,
                            int64_t index, int64_t limit, const char *of) {
  return NBK_FAIL(NBK_INVALID, op, "%s[%" PRId64 "] is %" PRId64 ", and there are %" PRId64 " %s",
                  name, index, nbk_load_index(list, 0, index), limit, of);
}
