// Where things lie in a packed tile (see layout.h). The lane 4 * g + t multiplies rows g and g + 8,
// and of each 16 slots the four from 4 * t.
#ifndef CPP_KERNELS_COMMON_WEIGHT_PACKED_TILE_CUH
#define CPP_KERNELS_COMMON_WEIGHT_PACKED_TILE_CUH

#include "cpp/kernels/common/math/quantized_values.h"
#include "cpp/kernels/common/weight/layout.h"

namespace nbk {

// The bytes of a row of 8- or 16-bit codes.
constexpr int kTileRowBytes = NBK_TILE_K;

// Such codes lie as TMA brings them with a 128-byte swizzle.
__device__ __forceinline__ int byte_offset(int row, int byte) {
  return row * kTileRowBytes + (byte ^ row % 8 * 16);
}

// 4-bit codes are two runs of 16 bytes for each lane, with a word for each 16 slots. In a word,
// they are ordered so that each pair for the tensor cores is one mask away, or is one byte for a
// table.
__device__ __forceinline__ int nibble_word_offset(int row, int slot) {
  return slot / 64 * 512 + (row % 8 * 4 + slot / 4 % 4) * 16 + slot / 16 % 4 * 4;
}

__device__ __forceinline__ int nibble_shift(nbk_codec codec, int row, int slot) {
  const int pair = (slot & 2) + row / 8;
  return 4 * (codec == NBK_CODEC_INT4 ? pair + slot % 2 * 4 : pair * 2 + slot % 2);
}

// A lane's two rows have their quant params side by side.
__device__ __forceinline__ int quant_param_index(int row, int span) {
  return span * NBK_TILE + row % 8 * 2 + row / 8;
}

__device__ __forceinline__ int row_of_quant_param(int index) {
  return index % NBK_TILE / 2 + index % 2 * 8;
}

// Out of line, since the codec for a run-time format is long.
static __device__ __noinline__ float read_part(const nbk_part *part, int64_t position) {
  return nbk_read_narrow(part, position);
}

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_WEIGHT_PACKED_TILE_CUH
