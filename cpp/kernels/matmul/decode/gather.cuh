// What a consumer warp fetches for itself from a matrix in place: the quant params, and the codes
// if they are not aligned for the producer's copies.
#ifndef CPP_KERNELS_MATMUL_DECODE_GATHER_CUH
#define CPP_KERNELS_MATMUL_DECODE_GATHER_CUH

#include "cpp/kernels/common/device/row_copy.cuh"
#include "cpp/kernels/common/weight/packed_tile.cuh"
#include "cpp/kernels/matmul/decode/params.cuh"

namespace nbk::matmul::decode {

struct Tile {
  const Matrix &matrix;
  int32_t first_row;

  // `index` counts the block's tiles. One past the end repeats the last.
  __device__ __forceinline__ Tile(const Params &params, int32_t block_row, int index)
      : matrix(params.matrix[index >= params.config.matrix_tiles]) {
    if (index >= params.config.matrix_tiles) index -= params.config.matrix_tiles;
    first_row = nbk_min(block_row + index * NBK_TILE, params.rows - 1 & -NBK_TILE);
  }
};

// `packed_tile` is where a packed tile with these quant params would start.
static __device__ __noinline__ void gather_quant_params(const Params &params, int32_t block_row,
                                                        int tile_index, int k_tile,
                                                        uint32_t packed_tile) {
  const nbk_weight_layout &layout = params.layout;
  const Tile tile(params, block_row, tile_index);
  const Matrix &matrix = tile.matrix;
  // A load from memory would queue behind the whole ring.
  const int ahead = params.config.stages * layout.splits * NBK_TILE_K;
#pragma unroll 1
  for (int index = lane_index(); index / NBK_TILE * layout.span < NBK_TILE_K; index += kWarp) {
    uint32_t row = nbk_min(tile.first_row + row_of_quant_param(index), params.rows - 1);
    const int column = k_tile * NBK_TILE_K + index / NBK_TILE * layout.span;
    uint32_t group = column;
    uint32_t later = nbk_min(column + ahead, params.columns - 1);
    matrix.group_rows.split(row);
    matrix.group_columns.split(group);
    matrix.group_columns.split(later);
    const auto read = [&](const QuantPart &from) {
      const nbk_part &part = from.part;
      const int64_t first = part.start + row * from.row_step;
      prefetch(part.data + ((first + later * part.step) * part.format.bits >> 3));
      return column < params.columns ? read_part(&part, first + group * part.step) : 0.0F;
    };
    float scale = read(matrix.scales);
    if (layout.offsets.dtype) {
      shared<float>(packed_tile + layout.offsets.at + index * 4) = read(matrix.offsets);
      const nbk_part &factor = matrix.tensor_scale;
      if (factor.data)
        scale = nbk_combine_scales(scale, read_part(&factor, factor.start), matrix.divides);
    }
    shared<float>(packed_tile + layout.scales.at + index * 4) = scale;
    if (!layout.zero_points.dtype) continue;
    const float zero_point = read(matrix.zero_points);
    if (layout.zero_points.dtype == NBK_F32) {
      shared<float>(packed_tile + layout.zero_points.at + index * 4) = zero_point;
    } else {
      shared<uint8_t>(packed_tile + layout.zero_points.at + index) =
          static_cast<uint8_t>(static_cast<int>(zero_point) - layout.least_zero_point);
    }
  }
}

__device__ __forceinline__ RowCopy tile_in_place(const Params &params, const nbk_rows &source,
                                                 uint32_t to, int32_t row, int k_tile) {
  const int column = k_tile * params.layout.tile_k;
  const int columns = nbk_min(params.columns - column, params.layout.tile_k);
  return {to,
          kTileRowBytes,
          nbk_address_in(&source, row, column),
          source.row_bytes,
          nbk_min(params.rows - row, int{NBK_TILE}),
          columns * (params.codes.bits / 8),
          kTileRowBytes,
          true};
}

static __device__ __noinline__ void gather_codes(const Params &params, int32_t block_row,
                                                 int tile_index, int k_tile, uint32_t to) {
  const Tile tile(params, block_row, tile_index);
  const nbk_rows &source = tile.matrix.source;
  if (source.has_packets) return;
  gather_rows(tile_in_place(params, source, to, tile.first_row, k_tile), params.codes.bits / 8,
              source.column_bytes);
}

// Where the quant params of one of a warp's tiles are gathered, as if they followed its codes.
template <int kTiles>
__device__ __forceinline__ uint32_t gathered_tile(const Params &params, const Warp &warp,
                                                  int tile) {
  const nbk_weight_layout &layout = params.layout;
  return shared_memory() + params.config.at.quant_params - layout.code_bytes +
         (warp.index * kTiles + tile) * (layout.packed_tile_bytes - layout.code_bytes);
}

template <int kTiles>
__device__ __forceinline__ void gather_all_quant_params(const Params &params, const WorkTile &work,
                                                        const Warp &warp, int k_tile) {
#pragma unroll 1
  for (int i = 0; i < kTiles; ++i) {
    const uint32_t packed_tile = gathered_tile<kTiles>(params, warp, i);
    if (!params.scales_at_end) {
      gather_quant_params(params, work.first_row, warp.n_warp * kTiles + i, k_tile, packed_tile);
    } else if (lane_index() < NBK_TILE) {
      shared<float>(packed_tile + params.layout.scales.at + lane_index() * 4) = 1;
    }
  }
  __syncwarp();
}

// Block and group scales in place. A lane fetches one of the warp's a K tile ahead, as bits, so
// that nothing waits for the load until it is needed.
class ScaleStream {
 public:
  template <int kTiles>
  __device__ __forceinline__ void start(const Params &params, const WorkTile &work,
                                        const Warp &warp) {
    const int which = lane_index() / NBK_TILE % kTiles;
    const Tile tile(params, work.first_row, warp.n_warp * kTiles + which);
    const QuantPart &scales = tile.matrix.scales;
    uint32_t row = nbk_min(tile.first_row + row_of_quant_param(lane_index()), params.rows - 1);
    tile.matrix.group_rows.split(row);
    dtype_ = scales.part.format.dtype;
    const int size = scales.part.format.bits / 8;
    row_ = scales.part.data + (scales.part.start + row * scales.row_step) * size;
    stride_ = scales.part.step * size;
    columns_ = &tile.matrix.group_columns;
    to_ = gathered_tile<kTiles>(params, warp, which) + params.layout.scales.at +
          lane_index() % NBK_TILE * 4;
    writes_ = lane_index() < kTiles * NBK_TILE;
    fetch(params, warp.split);
  }

  // Puts this K tile's scales where the warp reads them, and fetches those of `next`.
  __device__ __forceinline__ void advance(const Params &params, int next) {
    float halves[2];
    // By value: given the member's address, nvcc 13.0 never finishes.
    nbk_decode_pair(nbk_format_of(NBK_F16), bits_, halves);
    const float other = nbk_f32_from_bits(dtype_ == NBK_F32 ? bits_ : bits_ << 16);
    if (writes_) shared<float>(to_) = dtype_ == NBK_F16 ? halves[0] : other;
    __syncwarp();
    fetch(params, next);
  }

 private:
  __device__ __forceinline__ const uint8_t *address(const Params &params, int k_tile) const {
    uint32_t group = nbk_min(k_tile, params.layout.k_tiles - 1) * NBK_TILE_K;
    columns_->split(group);
    return row_ + group * stride_;
  }

  __device__ __forceinline__ void fetch(const Params &params, int k_tile) {
    const uint8_t *from = address(params, k_tile);
    bits_ = dtype_ == NBK_F32 ? *reinterpret_cast<const uint32_t *>(from)
                              : *reinterpret_cast<const uint16_t *>(from);
    prefetch(address(params, k_tile + 2 * params.layout.splits));
  }

  const uint8_t *row_ = nullptr;
  int64_t stride_ = 0;
  const Divisor *columns_ = nullptr;
  nbk_dtype dtype_ = NBK_F32;
  uint32_t to_ = 0;
  uint32_t bits_ = 0;
  bool writes_ = false;
};

}  // namespace nbk::matmul::decode

#endif  // CPP_KERNELS_MATMUL_DECODE_GATHER_CUH
