#include "cpp/io/gguf_load.h"

#include <inttypes.h>
#include <nibkern/types/arithmetic.h>

#include "cpp/tensor/check.h"

static const char op[] = "nbk_gguf_load";

// Each part starts as aligned as an allocation of its own would.
static const int64_t part_alignment = 256;

static nbk_status check_request(const char *path, const nbk_gguf_record *record, int64_t first,
                                int64_t count) {
  const nbk_gguf_entry *entry = &record->entry;
  if (!record->type || !record->type->dtype) {
    return NBK_FAIL(NBK_UNSUPPORTED, path,
                    "tensor \"%.200s\" is %s; the quantized types that load are Q8_0, Q4_0, Q4_K, "
                    "Q5_K, Q6_K and MXFP4",
                    entry->name, entry->type);
  }
  if (first < 0 || count < 0 || count > entry->shape[0] - first) {
    return NBK_FAIL(NBK_INVALID, op,
                    "%" PRId64 " indices from %" PRId64 " do not fit \"%.200s\", of shape %s",
                    count, first, entry->name, nbk_list_text(entry->shape, entry->rank).text);
  }
  const int32_t block = record->type->block_elements;
  if (entry->rank == 1 && (first % block != 0 || count % block != 0)) {
    return NBK_FAIL(NBK_INVALID, op,
                    "%" PRId64 " elements from %" PRId64 " are not whole %s blocks of %d", count,
                    first, entry->type, block);
  }
  return NBK_OK;
}

// Adds the scales and offsets to codes that have no data yet.
static nbk_status describe_groups(nbk_quantized *out, const nbk_gguf_type *type) {
  const int32_t rank = out->codes.rank;
  int64_t shape[NBK_MAX_RANK];
  for (int32_t axis = 0; axis < rank; ++axis) {
    out->group[axis] = axis == rank - 1 ? type->group : 1;
    shape[axis] = out->codes.shape[axis] / out->group[axis];
  }
  NBK_TRY(nbk_contiguous_layout(op, &out->scales, type->scale_dtype, nbk_cpu(), rank, shape));
  if (!type->has_offsets) return NBK_OK;
  return nbk_contiguous_layout(op, &out->offsets, NBK_F32, nbk_cpu(), rank, shape);
}

static nbk_status unpack(nbk_quantized *out, nbk_tensor *backing, const nbk_gguf_type *type,
                         const uint8_t *stored) {
  const int64_t blocks = nbk_view_count(&out->codes) / type->block_elements;
  if (blocks == 0) return NBK_OK;
  const int64_t code_bytes = nbk_view_bytes(&out->codes);
  const int64_t scale_bytes = nbk_view_bytes(&out->scales);
  const int64_t scales_at = nbk_round_up(code_bytes, part_alignment);
  const int64_t offsets_at = nbk_round_up(scales_at + scale_bytes, part_alignment);
  const int64_t bytes = offsets_at + (type->has_offsets ? nbk_view_bytes(&out->offsets) : 0);
  NBK_TRY(nbk_tensor_create(backing, NBK_U8, nbk_cpu(), 1, &bytes, NULL));
  uint8_t *memory = backing->view.data;
  out->codes.data = memory;
  out->scales.data = memory + scales_at;
  if (type->has_offsets) out->offsets.data = memory + offsets_at;

  nbk_gguf_parts parts = {out->codes.data, out->scales.data, out->offsets.data};
  const int64_t code_step = code_bytes / blocks;
  const int64_t scale_step = scale_bytes / blocks;
  const int32_t groups = type->block_elements / type->group;
  for (int64_t i = 0; i < blocks; ++i) {
    type->unpack(parts, stored + i * type->block_bytes);
    parts.codes += code_step;
    parts.scales = (uint8_t *)parts.scales + scale_step;
    if (type->has_offsets) parts.offsets += groups;
  }
  return NBK_OK;
}

nbk_status nbk_gguf_load_record(nbk_quantized *out, nbk_tensor *backing, const char *path,
                                const nbk_gguf_record *record, int64_t first, int64_t count) {
  NBK_TRY(check_request(path, record, first, count));
  const nbk_gguf_type *type = record->type;
  nbk_gguf_entry range = record->entry;
  range.shape[0] = count;
  int64_t skipped = first;
  for (int32_t axis = 1; axis < range.rank; ++axis) skipped *= range.shape[axis];
  const uint8_t *stored =
      (const uint8_t *)range.data + skipped / type->block_elements * type->block_bytes;

  nbk_quantized result = {.struct_size = sizeof result};
  NBK_TRY(
      nbk_contiguous_layout(op, &result.codes, type->dtype, nbk_cpu(), range.rank, range.shape));
  if (type->unpack) {
    NBK_TRY(describe_groups(&result, type));
    NBK_TRY(unpack(&result, backing, type, stored));
  } else {
    result.codes.data = (void *)stored;
  }
  *out = result;
  return NBK_OK;
}
