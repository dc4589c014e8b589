#include <inttypes.h>
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/cpu/codes.h"
#include "cpp/kernels/common/math/quantized_values.h"
#include "cpp/kernels/matmul/pack/plan.h"
#include "cpp/tensor/walk.h"

enum { GROUPS_AT_ONCE = 1024, LINE = 64, CHUNK = 512 };

// Moves `view` to `data`, and returns its size. Rows of sub-byte elements each start a byte.
static int64_t place(nbk_view *view, void *data) {
  const int32_t bits = nbk_dtype_bits(view->dtype);
  view->data = data;
  view->offset = 0;
  int64_t count = 1;
  for (int32_t axis = view->rank - 1; axis >= 0; --axis) {
    view->strides[axis] = count;
    count = nbk_round_up(count * view->shape[axis], 8 / nbk_gcd(bits, 8));
  }
  return nbk_round_up(count * bits / 8, LINE);
}

void nbk_cpu_copy_codes(const nbk_view *to, const nbk_view *from) {
  if (nbk_view_count(from) == 0) return;
  const int32_t bits = nbk_dtype_bits(from->dtype);
  nbk_walk rows = nbk_walk_of(to, from);
  const nbk_axis columns = nbk_walk_take(&rows, 0);
  uint32_t scratch[CHUNK];
  // Down the rows first, so that a transposed matrix reuses its cache lines.
  for (int64_t done = 0; done < columns.extent; done += CHUNK) {
    const int64_t count = nbk_min(columns.extent - done, CHUNK);
    for (int64_t row = 0; row < nbk_walk_count(&rows); ++row) {
      const nbk_place at = nbk_walk_at(&rows, row);
      const nbk_strip source = {at.in + done * columns.step.in, columns.step.in, count, bits};
      const nbk_strip target = {at.out + done * columns.step.out, columns.step.out, count, bits};
      nbk_cpu_write_codes(to->data, target, nbk_cpu_read_codes(from->data, source, scratch));
    }
  }
}

int64_t nbk_cpu_packed_bytes(const nbk_quantized *in) {
  int64_t bytes = 0;
  for (int i = NBK_PART_CODES; i < NBK_PARTS; ++i) {
    nbk_view copy = *nbk_view_of_part(in, i);
    if (copy.dtype) bytes += place(&copy, NULL);
  }
  return bytes;
}

void nbk_cpu_place_views(nbk_weight_desc *desc) {
  uint8_t *next = desc->buffer.data;
  for (int i = NBK_PART_CODES; i < NBK_PARTS; ++i) {
    nbk_view *view = (nbk_view *)nbk_view_of_part(&desc->views, i);
    if (!view->dtype) continue;
    next += place(view, next);
    view->device = desc->buffer.device;
  }
}

// The CPU could multiply such a matrix, but what works here should work on a GPU.
nbk_status nbk_check_group_sizes(const char *op, const nbk_quantized_layout *in) {
  if (!in->parts[NBK_PART_GROUP_INDEX].data) return NBK_OK;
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

nbk_status nbk_pack_cpu(const char *op, const nbk_quantized_layout *in, nbk_weight_desc *desc) {
  NBK_TRY(nbk_check_group_sizes(op, in));
  const nbk_quantized given = desc->views;
  nbk_cpu_place_views(desc);
  for (int i = NBK_PART_CODES; i < NBK_PARTS; ++i) {
    const nbk_view *view = nbk_view_of_part(&given, i);
    if (view->dtype) nbk_cpu_copy_codes(nbk_view_of_part(&desc->views, i), view);
  }
  return NBK_OK;
}
