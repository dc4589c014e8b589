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
static __device__ __noinline__ void gather_factors(const Job &job, int32_t block_row, int tile_index,
                                                   int step, uint32_t record) {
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
      if (factor.data) scale = nbk_combine_scales(scale, read_part(&factor, factor.start), matrix.divides);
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

__device__ __forceinline__ RowCopy record_in_place(const Job &job, const nbk_rows &source, uint32_t to,
                                                   int32_t row, int step) {
  const int column = step * job.tiling.step;
  const int columns = nbk_min(job.columns - column, job.tiling.step);
  return {to, NBK_TILE_ROW_BYTES, nbk_address_in(&source, row, column), source.row_bytes,
          nbk_min(job.rows - row, int{NBK_TILE}), columns * (job.codes.bits / 8), NBK_TILE_ROW_BYTES, true};
}

static __device__ __noinline__ void gather_codes(const Job &job, int32_t block_row, int tile_index,
                                                 int step, uint32_t to) {
  const Tile tile(job, block_row, tile_index);
  const nbk_rows &source = tile.matrix.source;
  if (source.has_packets) return;
  gather_rows(record_in_place(job, source, to, tile.first_row, step), job.codes.bits / 8, source.column_bytes);
}

}  // namespace nbk

#endif  // CPP_KERNELS_MATMUL_GATHER_CUH
