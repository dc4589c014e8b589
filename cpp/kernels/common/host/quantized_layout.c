#include "cpp/kernels/common/host/quantized_layout.h"

#include <nibkern/types/arithmetic.h>

static const nbk_grouped_axis single = {1, 1, 1, {0}};

static nbk_grouped_axis axis_of(const nbk_quantized_parts *quantized, int32_t index) {
  const nbk_quantized *known = &quantized->known;
  nbk_grouped_axis axis = {
      known->codes.shape[index], nbk_group_extent(known, index), known->scales.shape[index], {0}};
  for (int i = 0; i < NBK_STRIDED_PARTS; ++i) {
    // A stride that is never followed may be anything.
    const nbk_view *view = quantized->parts[i].view;
    if (view && view->shape[index] > 1) axis.step[i] = view->strides[index];
  }
  return axis;
}

// Makes `inner` cover both axes, if one axis with even groups can.
static bool merge(nbk_grouped_axis *inner, const nbk_grouped_axis *outer) {
  const bool is_one_group = inner->groups == 1;
  bool merges = is_one_group || (outer->group == 1 && inner->extent % inner->group == 0);
  for (int i = 0; i < (is_one_group ? NBK_PART_SCALES : NBK_STRIDED_PARTS); ++i) {
    merges &=
        outer->step[i] == inner->step[i] * (i < NBK_PART_SCALES ? inner->extent : inner->groups);
  }
  if (!merges) return false;
  if (is_one_group) {
    inner->group = inner->extent * outer->group;
    for (int i = NBK_PART_SCALES; i < NBK_STRIDED_PARTS; ++i) inner->step[i] = outer->step[i];
  }
  inner->extent *= outer->extent;
  inner->groups *= outer->groups;
  return true;
}

static void find_axes(const nbk_quantized_parts *quantized, nbk_quantized_layout *layout) {
  const int32_t rank = quantized->known.codes.rank;
  layout->axes[0] = rank > 0 ? axis_of(quantized, rank - 1) : single;
  layout->rank = 1;
  layout->rows = 1;
  for (int32_t index = rank - 2; index >= 0; --index) {
    const nbk_grouped_axis axis = axis_of(quantized, index);
    layout->rows *= axis.extent;
    if (axis.extent == 1 || (layout->rank > 1 && merge(&layout->axes[layout->rank - 1], &axis)))
      continue;
    layout->axes[layout->rank++] = axis;
  }
  if (layout->rank == 1) layout->axes[layout->rank++] = single;
}

nbk_status nbk_lay_out_quantized(const nbk_quantized_parts *quantized,
                                 const nbk_launch_context *context, nbk_quantized_layout *layout) {
  const nbk_operand *parts = quantized->parts;
  const nbk_quantized *known = &quantized->known;
  *layout = (nbk_quantized_layout){
      .divides = known->flags & NBK_QUANTIZED_DIVIDES,
      .is_signs = known->codes.dtype == NBK_U1 && !known->table.dtype && !known->zero_points.dtype};
  if (nbk_view_count(&known->codes) == 0) return NBK_OK;
  find_axes(quantized, layout);
  for (int i = 0; i < NBK_PARTS; ++i) {
    const nbk_view *view = parts[i].view;
    if (!view) continue;
    const bool steps = view->rank > 0 && view->shape[view->rank - 1] > 1;
    layout->parts[i] =
        (nbk_part){view->data, view->offset, steps ? view->strides[view->rank - 1] : 1,
                   nbk_format_of(view->dtype)};
  }
  const bool can_fault = parts[NBK_PART_GROUP_INDEX].view || parts[NBK_PART_TABLE].view;
  return can_fault ? nbk_find_faults(context, &layout->faults) : NBK_OK;
}

static bool is_aligned(const nbk_quantized_layout *layout, int index, int32_t packet) {
  const nbk_part *part = &layout->parts[index];
  const int32_t bits = part->format.bits;
  const int32_t alignment_bits = nbk_gcd(bits * packet, 128);
  return part->step == 1 && layout->axes[1].step[index] * bits % alignment_bits == 0 &&
         ((uintptr_t)part->data * 8 + (uintptr_t)(part->start * bits)) %
                 (uintptr_t)alignment_bits ==
             0;
}

bool nbk_has_packets(const nbk_quantized_layout *layout, int32_t packet) {
  const nbk_grouped_axis *columns = &layout->axes[0];
  const nbk_dtype plain = layout->parts[NBK_PART_PLAIN].format.dtype;
  return layout->rank == 2 && !layout->parts[NBK_PART_GROUP_INDEX].data &&
         (plain == NBK_F32 || plain == NBK_F16 || plain == NBK_BF16) &&
         columns->extent % packet == 0 && columns->group % packet == 0 &&
         columns->extent <= INT32_MAX && layout->rows * (columns->extent / packet) <= INT32_MAX &&
         is_aligned(layout, NBK_PART_PLAIN, packet) && is_aligned(layout, NBK_PART_CODES, packet);
}
