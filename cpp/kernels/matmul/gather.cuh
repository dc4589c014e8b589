// What a multiplying warp fetches for itself from a matrix in place: the factors, and the codes if
// they are not aligned for the producer's copies.
#ifndef CPP_KERNELS_MATMUL_GATHER_CUH
#define CPP_KERNELS_MATMUL_GATHER_CUH

#include "cpp/kernels/matmul/place.cuh"
#include "cpp/kernels/weight/record.cuh"

namespace nbk {

struct Tile {
  const Matrix &matrix;
  int32_t first_row;

  // `index` counts the block's tiles. One past the end repeats the last.
  __device__ __forceinline__ Tile(const Job &job, int32_t block_row, int index)
      : matrix(job.matrix[index >= job.geometry.matrix_tiles]) {
    if (index >= job.geometry.matrix_tiles) index -= job.geometry.matrix_tiles;
    first_row = nbk_min(block_row + index * NBK_TILE, job.rows - 1 & -NBK_TILE);
  }
};

// `record` is where a record with these factors would start.
static __device__ __noinline__ void gather_factors(const Job &job, int32_t block_row,
                                                   int tile_index, int step, uint32_t record) {
  const nbk_tiling &tiling = job.tiling;
  const Tile tile(job, block_row, tile_index);
  const Matrix &matrix = tile.matrix;
  // A load from memory would queue behind the whole ring.
  const int ahead = job.geometry.stages * tiling.slices * NBK_STEP;
#pragma unroll 1
  for (int index = lane_index(); index / NBK_TILE * tiling.span < NBK_STEP; index += kWarp) {
    uint32_t row = nbk_min(tile.first_row + row_of_factor(index), job.rows - 1);
    const int column = step * NBK_STEP + index / NBK_TILE * tiling.span;
    uint32_t group = column;
    uint32_t later = nbk_min(column + ahead, job.columns - 1);
    matrix.group_rows.split(row);
    matrix.group_columns.split(group);
    matrix.group_columns.split(later);
    const auto read = [&](const Factors &from) {
      const nbk_part &part = from.part;
      const int64_t first = part.start + row * from.row_step;
      prefetch(part.data + ((first + later * part.step) * part.format.bits >> 3));
      return column < job.columns ? read_part(&part, first + group * part.step) : 0.0F;
    };
    float scale = read(matrix.scales);
    if (tiling.offsets.dtype) {
      shared<float>(record + tiling.offsets.at + index * 4) = read(matrix.offsets);
      const nbk_part &factor = matrix.tensor_scale;
      if (factor.data)
        scale = nbk_combine_scales(scale, read_part(&factor, factor.start), matrix.divides);
    }
    shared<float>(record + tiling.scales.at + index * 4) = scale;
    if (!tiling.zero_points.dtype) continue;
    const float zero_point = read(matrix.zero_points);
    if (tiling.zero_points.dtype == NBK_F32) {
      shared<float>(record + tiling.zero_points.at + index * 4) = zero_point;
    } else {
      shared<uint8_t>(record + tiling.zero_points.at + index) =
          static_cast<uint8_t>(static_cast<int>(zero_point) - tiling.least_zero_point);
    }
  }
}

__device__ __forceinline__ RowCopy record_in_place(const Job &job, const nbk_rows &source,
                                                   uint32_t to, int32_t row, int step) {
  const int column = step * job.tiling.step;
  const int columns = nbk_min(job.columns - column, job.tiling.step);
  return {to,
          NBK_TILE_ROW_BYTES,
          nbk_address_in(&source, row, column),
          source.row_bytes,
          nbk_min(job.rows - row, int{NBK_TILE}),
          columns * (job.codes.bits / 8),
          NBK_TILE_ROW_BYTES,
          true};
}

static __device__ __noinline__ void gather_codes(const Job &job, int32_t block_row, int tile_index,
                                                 int step, uint32_t to) {
  const Tile tile(job, block_row, tile_index);
  const nbk_rows &source = tile.matrix.source;
  if (source.has_packets) return;
  gather_rows(record_in_place(job, source, to, tile.first_row, step), job.codes.bits / 8,
              source.column_bytes);
}

// Where the factors of one of a warp's tiles are gathered, as if they followed its codes.
template <int kTiles>
__device__ __forceinline__ uint32_t gathered_record(const Job &job, const Warp &warp, int tile) {
  const nbk_tiling &tiling = job.tiling;
  return shared_memory() + job.geometry.factors_at - tiling.code_bytes +
         (warp.index * kTiles + tile) * (tiling.record_bytes - tiling.code_bytes);
}

template <int kTiles>
__device__ __forceinline__ void gather_all_factors(const Job &job, const Place &place,
                                                   const Warp &warp, int step) {
#pragma unroll 1
  for (int i = 0; i < kTiles; ++i) {
    const uint32_t record = gathered_record<kTiles>(job, warp, i);
    if (!job.scales_at_end) {
      gather_factors(job, place.first_row, warp.part * kTiles + i, step, record);
    } else if (lane_index() < NBK_TILE) {
      shared<float>(record + job.tiling.scales.at + lane_index() * 4) = 1;
    }
  }
  __syncwarp();
}

// Block and group scales in place. A lane fetches one of the warp's a step ahead, as bits, so that
// nothing waits for the load until it is needed.
class ScaleStream {
 public:
  template <int kTiles>
  __device__ __forceinline__ void start(const Job &job, const Place &place, const Warp &warp) {
    const int which = lane_index() / NBK_TILE % kTiles;
    const Tile tile(job, place.first_row, warp.part * kTiles + which);
    const Factors &scales = tile.matrix.scales;
    uint32_t row = nbk_min(tile.first_row + row_of_factor(lane_index()), job.rows - 1);
    tile.matrix.group_rows.split(row);
    dtype_ = scales.part.format.dtype;
    const int size = scales.part.format.bits / 8;
    row_ = scales.part.data + (scales.part.start + row * scales.row_step) * size;
    stride_ = scales.part.step * size;
    columns_ = &tile.matrix.group_columns;
    to_ = gathered_record<kTiles>(job, warp, which) + job.tiling.scales.at +
          lane_index() % NBK_TILE * 4;
    writes_ = lane_index() < kTiles * NBK_TILE;
    fetch(job, warp.slice);
  }

  // Puts this step's scales where the warp reads them, and fetches those of `next`.
  __device__ __forceinline__ void advance(const Job &job, int next) {
    float halves[2];
    // By value: given the member's address, nvcc 13.0 never finishes.
    nbk_decode_pair(nbk_format_of(NBK_F16), bits_, halves);
    const float other = nbk_f32_from_bits(dtype_ == NBK_F32 ? bits_ : bits_ << 16);
    if (writes_) shared<float>(to_) = dtype_ == NBK_F16 ? halves[0] : other;
    __syncwarp();
    fetch(job, next);
  }

 private:
  __device__ __forceinline__ const uint8_t *address(const Job &job, int step) const {
    uint32_t group = nbk_min(step, job.tiling.steps - 1) * NBK_STEP;
    columns_->split(group);
    return row_ + group * stride_;
  }

  __device__ __forceinline__ void fetch(const Job &job, int step) {
    const uint8_t *from = address(job, step);
    bits_ = dtype_ == NBK_F32 ? *reinterpret_cast<const uint32_t *>(from)
                              : *reinterpret_cast<const uint16_t *>(from);
    prefetch(address(job, step + 2 * job.tiling.slices));
  }

  const uint8_t *row_ = nullptr;
  int64_t stride_ = 0;
  const Divisor *columns_ = nullptr;
  nbk_dtype dtype_ = NBK_F32;
  uint32_t to_ = 0;
  uint32_t bits_ = 0;
  bool writes_ = false;
};

}  // namespace nbk

#endif  // CPP_KERNELS_MATMUL_GATHER_CUH
