// How a GPU holds a weight: as packed tiles of 16 rows by one K tile of columns, each a block of
// codes and then their quant params (scales, zero points and offsets). A packed buffer is an array
// of them. A matrix that is used in place gets the same layout on its way into shared memory, so
// one kernel serves both.
#ifndef CPP_KERNELS_COMMON_WEIGHT_LAYOUT_H
#define CPP_KERNELS_COMMON_WEIGHT_LAYOUT_H

#include "cpp/kernels/common/host/quantized_layout.h"

NBK_BEGIN_C

enum {
  NBK_TILE = 16,     // The rows of a packed tile, and the columns of one tensor-core instruction.
  NBK_TILE_K = 128,  // The columns of a K tile; half of that for 16-bit weights.
  NBK_MOST_SPLITS = 8,
  NBK_MOST_LEVELS = 256,
  NBK_BUFFER_ALIGNMENT = 256,
};

#define NBK_MOST_WEIGHT_EXTENT (INT64_C(1) << 30)

// How codes become 16-bit floats. Any format without a way of its own is looked up in a table.
typedef enum nbk_codec {
  NBK_CODEC_PLAIN,  // Also f32, which stays in place and has a kernel that needs no layout.
  NBK_CODEC_INT8,
  NBK_CODEC_E4M3,
  NBK_CODEC_TABLE8,
  NBK_CODEC_INT4,
  NBK_CODEC_TABLE4,
} nbk_codec;

// 16 quant params for each span of a packed tile. The format is NBK_DTYPE_NONE if there are none.
typedef struct nbk_section {
  nbk_dtype dtype;
  int32_t at;
} nbk_section;

// A slot is a column of the packed tiles. Without a map, slot i holds column i. With one, each
// group has `group_slots` slots in a row, and its columns fill the first of them.
typedef struct nbk_weight_layout {
  nbk_codec codec;
  nbk_dtype codes;
  int32_t tile_k;  // The slots of a K tile.
  int32_t span;    // The slots that share quant params: a power of two from 16 to tile_k.
  int32_t span_shift;
  nbk_section scales;
  nbk_section zero_points;  // U8, counted from `least_zero_point`, or else F32.
  nbk_section offsets;
  int32_t code_bias;  // Makes an integer code non-negative.
  int32_t least_zero_point;
  int32_t code_bytes;
  int32_t packed_tile_bytes;
  int32_t group_slots;  // 0 without a map.
  // Split-K, a power of two: K tile i goes to split i % splits. It sets the order of summation.
  int32_t splits;
  int32_t split_shift;
  int32_t tiles;    // Along N.
  int32_t k_tiles;  // Along K.
} nbk_weight_layout;

// Byte offsets into an aligned packed buffer.
typedef struct nbk_sections {
  int64_t tensor_scale;  // f32
  int64_t table;         // f32
  int64_t column_of_slot;
  int64_t slot_of_column;
  int64_t packed_tiles;
  int64_t end;
} nbk_sections;

NBK_CONSTEXPR int32_t nbk_codec_bits(nbk_codec codec) {
  if (codec == NBK_CODEC_PLAIN) return 16;
  return codec == NBK_CODEC_INT4 || codec == NBK_CODEC_TABLE4 ? 4 : 8;
}

NBK_CONSTEXPR bool nbk_is_integer(nbk_codec codec) {
  return codec == NBK_CODEC_INT4 || codec == NBK_CODEC_INT8;
}

NBK_CONSTEXPR bool nbk_uses_table(nbk_codec codec) {
  return codec == NBK_CODEC_TABLE4 || codec == NBK_CODEC_TABLE8;
}

// The codec that code compiled for an architecture uses.
NBK_INLINE nbk_codec nbk_codec_on(const nbk_weight_layout *layout, int32_t architecture) {
  return layout->codec == NBK_CODEC_E4M3 && architecture < 89 ? NBK_CODEC_TABLE8 : layout->codec;
}

// The K tiles in that one's K iteration: one for each split, and fewer in the last.
NBK_INLINE int32_t nbk_k_tiles_beside(const nbk_weight_layout *layout, int32_t k_tile) {
  const int32_t left = layout->k_tiles - (k_tile & -layout->splits);
  return left < layout->splits ? left : layout->splits;
}

// Packed tiles are ordered by K iteration, then by row,
// then by split. All blocks of a matmul work on the same iteration, so together they sweep the
// buffer from end to end, which memory serves a tenth faster than a stream for each block.
NBK_INLINE int64_t nbk_packed_tile_index(const nbk_weight_layout *layout, int32_t tile,
                                         int32_t k_tile) {
  const int32_t first = k_tile & -layout->splits;
  const int32_t width = nbk_k_tiles_beside(layout, k_tile);
  return (int64_t)first * layout->tiles + (int64_t)tile * width + (k_tile - first);
}

// Whether a group adds a multiple of the sum of its x: for offsets, and for zero points that
// cannot be subtracted exactly in 16 bits.
NBK_INLINE bool nbk_needs_offset_correction(const nbk_weight_layout *layout) {
  return layout->offsets.dtype || layout->zero_points.dtype == NBK_F32;
}

// Whether scales are applied several times in a K tile.
NBK_INLINE bool nbk_is_fine(const nbk_weight_layout *layout) {
  return layout->span < layout->tile_k || nbk_needs_offset_correction(layout);
}

// How many slots the tensor cores sum before a scale is applied. It sets the order of summation.
NBK_INLINE int32_t nbk_scaled_slots(const nbk_weight_layout *layout) {
  if (!nbk_is_fine(layout)) return layout->tile_k;
  return layout->span == NBK_TILE ? NBK_TILE : 2 * NBK_TILE;
}

// `in` is checked and of rank 2, or has 16- or 32-bit codes and nothing else.
nbk_status nbk_choose_weight_layout(const char *op, const nbk_quantized *in, bool in_place,
                                    nbk_weight_layout *layout);
void nbk_suit_many_rows(nbk_weight_layout *layout);
nbk_sections nbk_find_sections(const nbk_weight_layout *layout, int64_t columns);

NBK_END_C

#endif  // CPP_KERNELS_COMMON_WEIGHT_LAYOUT_H
