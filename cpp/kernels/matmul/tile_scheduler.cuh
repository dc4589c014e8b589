// The tile scheduler: which part of the output a work tile's number stands for. A mainloop and the
// epilogue see only the WorkTile, so a grouped matmul needs only another scheduler.
#ifndef CPP_KERNELS_MATMUL_TILE_SCHEDULER_CUH
#define CPP_KERNELS_MATMUL_TILE_SCHEDULER_CUH

#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/matmul/tile_grid.h"

namespace nbk::matmul {

struct WorkTile {
  int64_t first_token;
  int tokens;
  int32_t first_row;
  int rows;  // Of each matrix. Warps multiply whatever lies in the tiles past them, and drop it.
};

// For a dense matmul. A kernel with a block for each work tile asks for tile(blockIdx.x).
class TileScheduler {
 public:
  TileScheduler() = default;
  TileScheduler(const nbk_matmul_plan &plan, const nbk_tile_grid &grid)
      : grid_(grid),
        token_blocks_(grid.token_blocks),
        tokens_(plan.tokens),
        rows_(plan.rows),
        first_row_(plan.first_row) {}

  // Work tiles that share weights are neighbours, so that all but one find them in L2.
  __device__ __forceinline__ WorkTile tile(uint32_t index) const {
    const uint32_t token_block = token_blocks_.split(index);
    return tile(token_block, static_cast<int32_t>(index));
  }

  __device__ __forceinline__ WorkTile tile(uint32_t token_block, int32_t block) const {
    WorkTile work;
    work.first_token = int64_t{token_block} * grid_.tokens;
    work.tokens = static_cast<int>(nbk_min(tokens_ - work.first_token, grid_.tokens));
    work.first_row = (block * grid_.fewest_tiles + nbk_min(block, grid_.fuller_blocks)) * NBK_TILE;
    work.rows = nbk_min((grid_.fewest_tiles + (block < grid_.fuller_blocks)) * NBK_TILE,
                        rows_ - work.first_row);
    work.first_row += first_row_;
    return work;
  }

 private:
  nbk_tile_grid grid_;
  Divisor token_blocks_;
  int64_t tokens_;
  int32_t rows_;
  int32_t first_row_;
};

}  // namespace nbk::matmul

#endif  // CPP_KERNELS_MATMUL_TILE_SCHEDULER_CUH
