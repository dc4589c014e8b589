// Reads single values out of packed tiles.
#ifndef CPP_KERNELS_COMMON_WEIGHT_READ_CUH
#define CPP_KERNELS_COMMON_WEIGHT_READ_CUH

#include "cpp/kernels/common/device/codec.cuh"
#include "cpp/kernels/common/device/rows.cuh"
#include "cpp/kernels/common/weight/desc.h"
#include "cpp/kernels/common/weight/packed_tile.cuh"

namespace nbk {

__device__ __forceinline__ float read_quant_param(const uint8_t *packed_tile, nbk_section section,
                                                  int index) {
  float value = 0;
  const auto read = [&](auto id) {
    Packet<nbk_dtype_bits(id.value), 1> packet;
    packet.load(packed_tile + section.at + index * packet.kBytes);
    nbk_unpack(id.value, &value, packet.words, 1);
  };
  switch (section.dtype) {
    case NBK_U8: read(Constant<NBK_U8>{}); break;
    case NBK_F8_E4M3: read(Constant<NBK_F8_E4M3>{}); break;
    case NBK_F8_E8M0: read(Constant<NBK_F8_E8M0>{}); break;
    default: with_float_format(section.dtype, read); break;
  }
  return value;
}

__device__ __forceinline__ nbk_group read_group(const nbk_matrix &matrix,
                                                const nbk_weight_layout &layout,
                                                const uint8_t *packed_tile, int row, int slot) {
  const int index = quant_param_index(row, slot >> layout.span_shift);
  nbk_group group = {
      nbk_with_tensor_scale(&matrix.quantized, read_quant_param(packed_tile, layout.scales, index)),
      0.0F, -0.0F};
  if (layout.zero_points.dtype)
    group.zero_point = read_quant_param(packed_tile, layout.zero_points, index);
  if (layout.zero_points.dtype == NBK_U8)
    group.zero_point += static_cast<float>(layout.least_zero_point);
  if (layout.offsets.dtype) group.offset = read_quant_param(packed_tile, layout.offsets, index);
  return group;
}

__device__ __forceinline__ uint32_t read_code(const nbk_weight_layout &layout,
                                              const uint8_t *packed_tile, int row, int slot) {
  if (nbk_codec_bits(layout.codec) == 8) return packed_tile[byte_offset(row, slot)];
  const uint32_t word =
      *reinterpret_cast<const uint32_t *>(packed_tile + nibble_word_offset(row, slot));
  return (word >> nibble_shift(layout.codec, row, slot) & 15) ^ layout.code_bias;
}

__device__ __forceinline__ const uint8_t *find_packed_tile(const nbk_matrix &matrix,
                                                           const nbk_weight_layout &layout,
                                                           int32_t tile, int32_t slot) {
  return matrix.packed_tiles +
         nbk_packed_tile_index(&layout, tile, slot / NBK_TILE_K) * layout.packed_tile_bytes;
}

// `codes` is the format of the layout's codes, and `row` counts within the tile.
__device__ __forceinline__ float read_value(const nbk_matrix &matrix,
                                            const nbk_weight_layout &layout,
                                            const nbk_format &codes, int32_t tile, int row,
                                            int32_t column) {
  const int32_t slot = matrix.slot_of_column ? matrix.slot_of_column[column] : column;
  if (slot < 0) return NAN;
  if (layout.codec == NBK_CODEC_PLAIN) {
    // A K tile is half as many slots, each of two bytes.
    const uint8_t *packed_tile = find_packed_tile(matrix, layout, tile, 2 * slot);
    return read_float(packed_tile + byte_offset(row, 2 * slot % NBK_TILE_K), layout.codes);
  }
  const uint8_t *packed_tile = find_packed_tile(matrix, layout, tile, slot);
  const uint32_t code = read_code(layout, packed_tile, row, slot % NBK_TILE_K);
  return nbk_value_of(read_group(matrix, layout, packed_tile, row, slot % NBK_TILE_K),
                      nbk_level_of(&matrix.quantized, nbk_decode(codes, code)));
}

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_WEIGHT_READ_CUH
