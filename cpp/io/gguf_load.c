#include "cpp/io/gguf_load.h"

#include <inttypes.h>
#include <nibkern/tensor/parts.h>
#include <nibkern/types/arithmetic.h>
#include <string.h>

#include "cpp/io/gguf_scales.h"
#include "cpp/tensor/check.h"

static const char op[] = "nbk_gguf_load";

// Each part starts as aligned as an allocation of its own would.
static const int64_t part_alignment = 256;

// Floats with a scale are codes of +1, each with its float as a scale of its own.
static const nbk_gguf_decoder scaled_floats = {.codes = NBK_U1, .group = 1, .scales = NBK_F32};

// The range of a tensor that is being loaded.
typedef struct request {
  const nbk_gguf_type *type;
  const nbk_gguf_decoder *decoder;
  const uint8_t *stored;
  int64_t blocks;
  const nbk_gguf_entry *scale;  // Optional. The range takes `scale_count` of its elements.
  int64_t scale_first;
  int64_t scale_count;
} request;

static nbk_status check_request(const nbk_gguf_record *record, int64_t first, int64_t count) {
  const nbk_gguf_entry *entry = &record->entry;
  if (!record->type || (!record->type->dtype && !record->type->decoder)) {
    return NBK_FAIL(NBK_UNSUPPORTED, record->path, "tensor \"%.200s\" is %s, which %s", entry->name,
                    entry->type,
                    record->type ? "ggml uses only for activations" : "is not known here");
  }
  if (record->unapplied) {
    return NBK_FAIL(NBK_UNSUPPORTED, record->path,
                    "tensor \"%.200s\" cannot be loaded without \"%.200s\", whose meaning is not "
                    "known: floats or blocks may have one \".scale\", of one float or one for each "
                    "expert",
                    entry->name, record->unapplied);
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

// A tensor scale is one number, and does not reach offsets.
static bool folds_scale(const request *range) {
  return range->scale && (range->scale_count != 1 || range->decoder->offsets || range->type->dtype);
}

static nbk_status add_part(nbk_view *part, nbk_dtype dtype, int32_t rank, const int64_t *shape) {
  return nbk_contiguous_layout(op, part, dtype, nbk_cpu(), rank, shape);
}

// Lays out every part, with no data yet.
static nbk_status describe(nbk_quantized *out, const request *range, int32_t rank,
                           const int64_t *shape) {
  const nbk_gguf_decoder *decoder = range->decoder;
  const bool folds = folds_scale(range);
  int64_t groups[NBK_MAX_RANK];
  for (int32_t axis = 0; axis < rank; ++axis) {
    out->group[axis] = axis == rank - 1 ? decoder->group : 1;
    groups[axis] = shape[axis] / out->group[axis];
  }
  NBK_TRY(add_part(&out->codes, decoder->codes, rank, shape));
  NBK_TRY(add_part(&out->scales, folds ? NBK_F32 : decoder->scales, rank, groups));
  if (decoder->offsets)
    NBK_TRY(add_part(&out->offsets, folds ? NBK_F32 : decoder->offsets, rank, groups));
  if (decoder->table) NBK_TRY(add_part(&out->table, NBK_F32, 1, (int64_t[]){NBK_GGUF_LEVELS}));
  if (range->scale && !folds) NBK_TRY(add_part(&out->tensor_scale, NBK_F32, 0, NULL));
  return NBK_OK;
}

static nbk_status allocate(nbk_quantized *out, nbk_tensor *backing) {
  int64_t starts[NBK_QUANTIZED_PARTS];
  int64_t bytes = 0;
  for (int32_t i = 0; i < NBK_QUANTIZED_PARTS; ++i) {
    const nbk_view *part = nbk_quantized_part(out, i);
    if (!part->dtype) continue;
    starts[i] = nbk_round_up(bytes, part_alignment);
    bytes = starts[i] + nbk_view_bytes(part);
  }
  if (bytes == 0) return NBK_OK;
  NBK_TRY(nbk_tensor_create(backing, NBK_U8, nbk_cpu(), 1, &bytes, NULL));
  for (int32_t i = 0; i < NBK_QUANTIZED_PARTS; ++i) {
    nbk_view *part = nbk_quantized_part(out, i);
    if (part->dtype) part->data = (uint8_t *)backing->view.data + starts[i];
  }
  return NBK_OK;
}

static void unpack(const nbk_quantized *out, const request *range) {
  const nbk_gguf_decoder decoder = *range->decoder;
  const int32_t block_bytes = range->type->block_bytes;
  const int32_t groups = range->type->block_elements / decoder.group;
  const int32_t code_step = range->type->block_elements * nbk_dtype_bits(decoder.codes) / 8;
  const int32_t scale_step = groups * nbk_dtype_bits(decoder.scales) / 8;
  const int32_t offset_step = groups * nbk_dtype_bits(decoder.offsets) / 8;
  nbk_gguf_parts parts = {out->codes.data, out->scales.data, out->offsets.data};
  for (int64_t i = 0; i < range->blocks; ++i) {
    decoder.unpack(parts, range->stored + i * block_bytes);
    parts.codes += code_step;
    parts.scales = (uint8_t *)parts.scales + scale_step;
    if (decoder.offsets) parts.offsets = (uint8_t *)parts.offsets + offset_step;
  }
}

static void fold(const nbk_view *factors, const void *in, nbk_dtype dtype, const request *range) {
  const int64_t count = nbk_view_count(factors);
  nbk_gguf_fold_scale(factors->data, in, dtype, count, range->scale, range->scale_first,
                      count / range->scale_count);
}

static void fill(const nbk_quantized *out, const request *range) {
  const nbk_gguf_decoder *decoder = range->decoder;
  if (out->table.data) memcpy(out->table.data, decoder->table, NBK_GGUF_LEVELS * sizeof(float));
  if (out->tensor_scale.data)
    *(float *)out->tensor_scale.data = nbk_gguf_scale_at(range->scale, range->scale_first);
  if (range->blocks == 0) return;
  if (range->type->dtype) {
    memset(out->codes.data, 0xFF, (size_t)nbk_view_bytes(&out->codes));
    fold(&out->scales, range->stored, range->type->dtype, range);
    return;
  }
  unpack(out, range);
  if (!folds_scale(range)) return;
  fold(&out->scales, out->scales.data, decoder->scales, range);
  if (decoder->offsets) fold(&out->offsets, out->offsets.data, decoder->offsets, range);
}

static request locate(const nbk_gguf_record *record, int64_t first, int64_t count) {
  const nbk_gguf_entry *entry = &record->entry;
  const nbk_gguf_type *type = record->type;
  int64_t each = 1;
  for (int32_t axis = 1; axis < entry->rank; ++axis) each *= entry->shape[axis];
  const bool has_experts = entry->scale && entry->scale->count != 1;
  request range = {.type = type,
                   .decoder = type->decoder ? type->decoder : &scaled_floats,
                   .stored = (const uint8_t *)entry->data +
                             first * each / type->block_elements * type->block_bytes,
                   .blocks = count * each / type->block_elements,
                   .scale = entry->scale,
                   .scale_first = has_experts ? first : 0,
                   .scale_count = has_experts ? count : 1};
  if (range.decoder->choose) range.decoder = range.decoder->choose(range.stored, range.blocks);
  return range;
}

nbk_status nbk_gguf_load_record(nbk_quantized *out, nbk_tensor *backing,
                                const nbk_gguf_record *record, int64_t first, int64_t count) {
  NBK_TRY(check_request(record, first, count));
  const request range = locate(record, first, count);
  nbk_gguf_entry loaded = record->entry;
  loaded.shape[0] = count;
  nbk_quantized result = {.struct_size = sizeof result};
  if (loaded.dtype) {
    NBK_TRY(add_part(&result.codes, loaded.dtype, loaded.rank, loaded.shape));
    result.codes.data = (void *)range.stored;
  } else {
    NBK_TRY(describe(&result, &range, loaded.rank, loaded.shape));
    NBK_TRY(allocate(&result, backing));
    fill(&result, &range);
  }
  *out = result;
  return NBK_OK;
}
