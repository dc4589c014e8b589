#include <inttypes.h>
#include <nibkern/kernels/cast/cast.h>
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/quantized/values.h"
#include "cpp/kernels/weight/plan.h"

enum { GROUPS_AT_ONCE = 1024, LINE = 64 };

// A copy of `view` at `data`, and its size. Rows of sub-byte elements each start a byte.
static int64_t place(nbk_view *copy, const nbk_view *view, void *data) {
  const int32_t bits = nbk_dtype_bits(view->dtype);
  *copy = *view;
  copy->data = data;
  copy->offset = 0;
  int64_t count = 1;
  for (int32_t axis = view->rank - 1; axis >= 0; --axis) {
    copy->strides[axis] = count;
    count = nbk_round_up(count * view->shape[axis], 8 / nbk_gcd(bits, 8));
  }
  return nbk_round_up(count * bits / 8, LINE);
}

int64_t nbk_cpu_packed_bytes(const nbk_quantized *in) {
  int64_t bytes = 0;
  for (int i = NBK_PART_CODES; i < NBK_PARTS; ++i) {
    nbk_view copy;
    if (nbk_view_of_part(in, i)->dtype) bytes += place(&copy, nbk_view_of_part(in, i), NULL);
  }
  return bytes;
}

// The CPU could multiply such a matrix, but what works here should work on a GPU.
static nbk_status check_group_sizes(const char *op, const nbk_quantized_layout *in) {
  const nbk_grouped_axis *columns = &in->axes[0];
  for (int64_t first = 0; first < columns->groups; first += GROUPS_AT_ONCE) {
    int64_t sizes[GROUPS_AT_ONCE] = {0};
    for (int64_t column = 0; column < columns->extent; ++column) {
      const int64_t group = nbk_group_of_column(in, column);
      if (group < first || group >= first + GROUPS_AT_ONCE) continue;
      if (++sizes[group - first] <= columns->group) continue;
      return NBK_FAIL(NBK_INVALID, op,
                      "in->group_index puts more than in->group[1], %" PRId64
                      ", columns in group %" PRId64,
                      columns->group, group);
    }
  }
  return NBK_OK;
}

nbk_status nbk_pack_cpu(const char *op, const nbk_quantized_layout *in, nbk_weight_form *form) {
  if (in->parts[NBK_PART_GROUP_INDEX].data) NBK_TRY(check_group_sizes(op, in));
  uint8_t *next = form->buffer.data;
  for (int i = NBK_PART_CODES; i < NBK_PARTS; ++i) {
    nbk_view *copy = (nbk_view *)nbk_view_of_part(&form->views, i);
    const nbk_view view = *copy;
    if (!view.dtype) continue;
    next += place(copy, &view, next);
    copy->device = form->buffer.device;
    NBK_TRY(nbk_cast(NULL, copy, &view, NULL));
  }
  return NBK_OK;
}
