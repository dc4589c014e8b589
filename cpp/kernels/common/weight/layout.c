#include "cpp/kernels/common/weight/layout.h"

#include <inttypes.h>
#include <nibkern/types/arithmetic.h>
#include <nibkern/types/scalar.h>

// bf16 holds every integer up to this.
enum { MOST_EXACT = 256 };

static nbk_codec codec_of(const nbk_quantized *in) {
  const nbk_format format = nbk_format_of(in->codes.dtype);
  if (format.bits >= 16) return NBK_CODEC_PLAIN;
  if (format.dtype == NBK_F8_E4M3) return NBK_CODEC_E4M3;
  const bool is_signs = format.dtype == NBK_U1 && !in->zero_points.dtype;
  const bool is_integer = format.kind != NBK_KIND_FLOAT && !in->table.dtype && !is_signs;
  if (format.bits <= 4) return is_integer ? NBK_CODEC_INT4 : NBK_CODEC_TABLE4;
  return is_integer ? NBK_CODEC_INT8 : NBK_CODEC_TABLE8;
}

static bool subtracts_exactly(const nbk_weight_layout *layout, nbk_format zero_points) {
  const nbk_format codes = nbk_format_of(layout->codes);
  return nbk_is_integer(layout->codec) && zero_points.kind != NBK_KIND_FLOAT &&
         zero_points.bits <= 8 &&
         (int64_t)nbk_int_max(codes) - nbk_int_min(zero_points) <= MOST_EXACT &&
         (int64_t)nbk_int_max(zero_points) - nbk_int_min(codes) <= MOST_EXACT;
}

static nbk_section append(nbk_weight_layout *layout, nbk_dtype dtype) {
  const nbk_section section = {dtype, layout->packed_tile_bytes};
  layout->packed_tile_bytes += layout->tile_k / layout->span * NBK_TILE * nbk_dtype_bits(dtype) / 8;
  return section;
}

static void place_quant_params(const nbk_quantized *in, bool in_place, nbk_weight_layout *layout) {
  nbk_dtype zero_points = in->zero_points.dtype ? NBK_F32 : NBK_DTYPE_NONE;
  if (zero_points && subtracts_exactly(layout, nbk_format_of(in->zero_points.dtype))) {
    zero_points = NBK_U8;
    layout->least_zero_point = (int32_t)nbk_int_min(nbk_format_of(in->zero_points.dtype));
  }
  nbk_dtype scales = in->scales.dtype;
  nbk_dtype offsets = in->offsets.dtype;
  // bf16 holds both one-byte formats, which spares the kernel two cases for each K tile.
  if (layout->span == layout->tile_k && nbk_dtype_bits(scales) == 8) scales = NBK_BF16;
  // A tensor scale does not apply to offsets, so with them it is folded into the scales.
  if ((in_place && scales) || (offsets && in->tensor_scale.dtype)) scales = NBK_F32;
  if (in_place && offsets) offsets = NBK_F32;
  layout->scales = append(layout, scales);
  layout->zero_points = append(layout, zero_points);
  layout->offsets = append(layout, offsets);
}

enum { MULTIPROCESSORS = 132 };

// Enough splits to give each multiprocessor of a large card 16 KB in a K iteration.
static void set_splits(nbk_weight_layout *layout, int32_t least, int32_t most) {
  enum { K_ITER_BYTES = 16 << 10 };
  const int64_t bytes = (int64_t)nbk_div_ceil(layout->tiles, MULTIPROCESSORS) * layout->code_bytes;
  // With more, a gated pair of the largest packed tiles would not fit the smallest card.
  const bool is_large = nbk_codec_bits(layout->codec) == 8 ? nbk_is_fine(layout)
                                                           : nbk_needs_offset_correction(layout);
  if (is_large) most = nbk_min(most, NBK_MOST_SPLITS / 2);
  int32_t splits = least;
  while (splits < most && splits < layout->k_tiles && bytes * splits * 2 <= K_ITER_BYTES)
    splits *= 2;
  layout->splits = splits;
  layout->split_shift = __builtin_ctz((unsigned)splits);
}

// A matrix in place is read in runs of 128 bytes for each split, and memory needs them longer as
// rows lie further apart. With few rows of x, packed 16-bit weights are also quickest that way.
static int32_t least_splits(const nbk_weight_layout *layout, bool in_place) {
  enum { LONG_ROW_K_TILES = 128 };
  if (!in_place && layout->codec != NBK_CODEC_PLAIN) return 1;
  return layout->k_tiles < LONG_ROW_K_TILES ? 2 : 4;
}

// Fewer splits leave a block more warps for tiles and tokens, so x is read less often.
void nbk_suit_many_rows(nbk_weight_layout *layout) {
  set_splits(layout, 1, layout->tiles > MULTIPROCESSORS ? NBK_MOST_SPLITS / 2 : NBK_MOST_SPLITS);
}

static nbk_status check_in_place(const char *op, const nbk_quantized *in, bool has_map) {
  static const char remedy[] = "cannot be used in place; use nbk_weight_pack";
  if (nbk_dtype_bits(in->codes.dtype) < 8) {
    return NBK_FAIL(NBK_UNSUPPORTED, op, "in->codes is %s, which %s",
                    nbk_dtype_name(in->codes.dtype), remedy);
  }
  if (in->group_index.dtype) {
    return NBK_FAIL(NBK_UNSUPPORTED, op, "a matrix with in->group_index %s", remedy);
  }
  if (!has_map) return NBK_OK;
  return NBK_FAIL(NBK_UNSUPPORTED, op, "in->group[1] is %" PRId64 ", no multiple of 16, which %s",
                  in->group[1], remedy);
}

nbk_status nbk_choose_weight_layout(const char *op, const nbk_quantized *in, bool in_place,
                                    nbk_weight_layout *layout) {
  const int64_t *shape = in->codes.shape;
  if (shape[0] > NBK_MOST_WEIGHT_EXTENT || shape[1] > NBK_MOST_WEIGHT_EXTENT) {
    return NBK_FAIL(NBK_TOO_LARGE, op, "in has shape %s; the limit is 2^30 for each axis",
                    nbk_list_text(shape, 2).text);
  }
  const int64_t group = nbk_group_extent(in, 1);
  const int64_t groups = in->scales.dtype && shape[1] > 0 ? in->scales.shape[1] : 1;
  // With an index, a row may have several groups and yet be shorter than one.
  if (groups > 1 && in->group[1] > 0 && in->group[1] < NBK_TILE) {
    return NBK_FAIL(NBK_UNSUPPORTED, op,
                    "in has groups of %" PRId64 " columns, and needs 16 or more, or whole rows",
                    in->group[1]);
  }
  if (in->group_index.dtype && (groups == 0 || (groups > 1 && in->group[1] == 0))) {
    return NBK_FAIL(
        NBK_INVALID, op,
        "in has a group index and %" PRId64
        " groups; it needs one or more, and in->group[1] set to the most columns in one",
        groups);
  }
  const bool has_map = in->group_index.dtype || (groups > 1 && group % NBK_TILE != 0);
  if (in_place) NBK_TRY(check_in_place(op, in, has_map));
  const int64_t group_slots = nbk_round_up(group, NBK_TILE);
  if (has_map && groups > NBK_MOST_WEIGHT_EXTENT / group_slots) {
    return NBK_FAIL(NBK_TOO_LARGE, op,
                    "in has %" PRId64 " groups of %" PRId64 " columns; the limit is 2^30 in all",
                    groups, group_slots);
  }
  *layout = (nbk_weight_layout){.codec = codec_of(in), .codes = in->codes.dtype};
  layout->tile_k = layout->codec == NBK_CODEC_PLAIN ? NBK_TILE_K / 2 : NBK_TILE_K;
  layout->span = groups > 1 ? (int32_t)nbk_gcd(group_slots, NBK_TILE_K) : layout->tile_k;
  layout->span_shift = __builtin_ctz((unsigned)layout->span);
  layout->group_slots = has_map ? (int32_t)group_slots : 0;
  const int64_t slots = has_map && shape[1] > 0 ? groups * group_slots : shape[1];
  layout->k_tiles = (int32_t)nbk_div_ceil(slots, layout->tile_k);
  if (nbk_is_integer(layout->codec))
    layout->code_bias = (int32_t)-nbk_int_min(nbk_format_of(layout->codes));
  layout->code_bytes = NBK_TILE * layout->tile_k * nbk_codec_bits(layout->codec) / 8;
  layout->packed_tile_bytes = layout->code_bytes;
  place_quant_params(in, in_place, layout);
  layout->tiles = (int32_t)nbk_div_ceil(shape[0], NBK_TILE);
  set_splits(layout, least_splits(layout, in_place), NBK_MOST_SPLITS);
  return NBK_OK;
}

static int64_t after(int64_t at, int64_t words) {
  return nbk_round_up(at + words * 4, NBK_BUFFER_ALIGNMENT);
}

nbk_sections nbk_find_sections(const nbk_weight_layout *layout, int64_t columns) {
  const bool has_map = layout->group_slots > 0;
  nbk_sections at = {.tensor_scale = 0, .table = 4};
  at.column_of_slot = after(at.table, NBK_MOST_LEVELS);
  at.slot_of_column =
      after(at.column_of_slot, has_map ? (int64_t)layout->k_tiles * layout->tile_k : 0);
  at.packed_tiles = after(at.slot_of_column, has_map ? columns : 0);
  at.end = at.packed_tiles + (int64_t)layout->tiles * layout->k_tiles * layout->packed_tile_bytes;
  return at;
}
