#include "cpp/comm/partition.h"

#include <inttypes.h>
#include <nibkern/types/arithmetic.h>
#include <stddef.h>
#include <string.h>

nbk_status nbk_read_tensor(const char *op, const char *name, const nbk_quantized *given,
                           nbk_quantized_parts *tensor) {
  nbk_quantized *known = &tensor->known;
  const size_t first_size = offsetof(nbk_quantized, table) + sizeof known->table;
  NBK_TRY(nbk_read_sized(op, name, given, first_size, known, sizeof *known));
  bool plain = given && known->flags == 0;
  for (int i = NBK_PART_SCALES; i < NBK_PARTS; ++i)
    plain &= !nbk_view_is_present(nbk_view_of_part(known, i));
  for (int32_t axis = 0; axis < NBK_MAX_RANK; ++axis) plain &= known->group[axis] == 0;
  if (!plain) return nbk_read_quantized(op, name, given, tensor);
  memset(tensor->parts, 0, sizeof tensor->parts);
  nbk_operand *codes = &tensor->parts[NBK_PART_CODES];
  *codes = (nbk_operand){strcmp(name, "out") == 0 ? "out->codes" : "in->codes", &known->codes};
  return nbk_check_description(op, codes->name, codes->view);
}

static bool cuts_group_index(const nbk_partition *self) {
  return self->whole.parts[NBK_PART_GROUP_INDEX].view &&
         self->split.axis == self->whole.known.codes.rank - 1;
}

// The size of the groups that a cut must leave whole, or 0 if every rank gets all the scales.
static int64_t group_to_keep(const nbk_partition *self) {
  const int64_t group = self->whole.known.group[self->split.axis];
  const int64_t extent = self->whole.known.codes.shape[self->split.axis];
  return cuts_group_index(self) || (extent > 1 && group >= extent) ? 0 : group;
}

// The first cut that is no multiple of `step`, or 0.
static int64_t find_bad_cut(const nbk_partition *self, int64_t step) {
  for (int32_t section = 0; section < self->split.section_count; ++section) {
    for (int32_t rank = 0; rank < self->ranks; ++rank) {
      const nbk_shard_range range = nbk_split_range(&self->split, section, rank, self->ranks);
      if (range.count > 0 && range.start % step != 0) return range.start;
    }
  }
  return 0;
}

nbk_status nbk_check_byte_cuts(const char *op, const nbk_partition *partition, nbk_dtype dtype) {
  const nbk_view *codes = &partition->whole.known.codes;
  int64_t spare_bits = nbk_dtype_bits(dtype) % 8;
  for (int32_t axis = partition->split.axis + 1; axis < codes->rank; ++axis)
    spare_bits = spare_bits * (codes->shape[axis] % 8) % 8;
  if (spare_bits == 0) return NBK_OK;
  const int64_t step = 8 / nbk_gcd(spare_bits, 8);
  const int64_t cut = find_bad_cut(partition, step);
  if (cut == 0) return NBK_OK;
  return NBK_FAIL(NBK_INVALID, op,
                  "split cuts axis %d at %" PRId64
                  ", inside a byte of %s; cuts must be multiples of %" PRId64,
                  partition->split.axis, cut, nbk_dtype_name(dtype), step);
}

nbk_status nbk_read_partition(const char *op, const char *name, const nbk_quantized *whole,
                              const nbk_split *split, int32_t ranks, nbk_partition *partition) {
  partition->ranks = ranks;
  NBK_TRY(nbk_read_tensor(op, name, whole, &partition->whole));
  const nbk_view *codes = &partition->whole.known.codes;
  NBK_TRY(nbk_read_split(op, split, codes, ranks, &partition->split));
  const int64_t group = group_to_keep(partition);
  const int64_t cut = group > 0 ? find_bad_cut(partition, group) : 0;
  if (cut != 0) {
    return NBK_FAIL(NBK_INVALID, op,
                    "split cuts axis %d at %" PRId64
                    ", inside a group of %s; cuts must be multiples of %" PRId64,
                    partition->split.axis, cut, name, group);
  }
  return nbk_check_byte_cuts(op, partition, codes->dtype);
}

// The axis along which a part is cut, or -1.
static int32_t axis_of(const nbk_partition *self, int part) {
  if (part == NBK_PART_CODES) return self->split.axis;
  if (part < NBK_STRIDED_PARTS) return group_to_keep(self) > 0 ? self->split.axis : -1;
  return part == NBK_PART_GROUP_INDEX && cuts_group_index(self) ? 0 : -1;
}

int32_t nbk_sections_of(const nbk_partition *partition, int part) {
  if (!partition->whole.parts[part].view) return 0;
  return axis_of(partition, part) < 0 ? 1 : partition->split.section_count;
}

nbk_block nbk_block_of(const nbk_partition *partition, int part, int32_t section, int32_t rank) {
  nbk_block block = {.axis = axis_of(partition, part)};
  if (block.axis < 0) return block;
  const bool by_group = part != NBK_PART_CODES && part != NBK_PART_GROUP_INDEX;
  const int64_t step = by_group ? group_to_keep(partition) : 1;
  for (int32_t i = 0; i <= section; ++i) {
    const nbk_shard_range range = nbk_split_range(&partition->split, i, rank, partition->ranks);
    block.in_shard += block.count;
    block.in_whole = range.start / step;
    block.count = nbk_div_ceil(range.count, step);
  }
  return block;
}

nbk_status nbk_describe_shard(const char *op, const nbk_partition *partition, int32_t rank,
                              nbk_quantized *shard) {
  *shard = partition->whole.known;
  if (!cuts_group_index(partition)) shard->group[partition->split.axis] = group_to_keep(partition);
  for (int part = NBK_PART_CODES; part < NBK_PARTS; ++part) {
    const int32_t sections = nbk_sections_of(partition, part);
    if (sections == 0) continue;
    nbk_view *view = (nbk_view *)nbk_view_of_part(shard, part);
    const nbk_block last = nbk_block_of(partition, part, sections - 1, rank);
    if (last.axis >= 0) view->shape[last.axis] = last.in_shard + last.count;
    NBK_TRY(nbk_contiguous_layout(op, view, view->dtype, view->device, view->rank, view->shape));
  }
  return NBK_OK;
}
