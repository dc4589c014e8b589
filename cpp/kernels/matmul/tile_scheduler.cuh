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

// For a dense matmul. A kernel with a block for each work tile asks for tile(blockIdx.x), and a
// persistent one for every gridDim.x-th.
class TileScheduler {
 public:
  TileScheduler() = default;
  TileScheduler(const nbk_matmul_plan &plan, const nbk_tile_grid &grid)
      : grid_(grid), token_blocks_(grid.token_blocks), tokens_(plan.tokens), rows_(plan.rows) {}

  // Work tiles that share weights are neighbours, so that all but one find them in L2.
  __device__ __forceinline__ WorkTile tile(uint32_t index) const {
    WorkTile work;
    work.first_token = int64_t{token_blocks_.split(index)} * grid_.tokens;
    work.tokens = static_cast<int>(nbk_min(tokens_ - work.first_token, grid_.tokens));
    const auto block = static_cast<int32_t>(index);
    work.first_row = (block * grid_.fewest_tiles + nbk_min(block, grid_.fuller_blocks)) * NBK_TILE;
    work.rows = nbk_min((grid_.fewest_tiles + (block < grid_.fuller_blocks)) * NBK_TILE,
                        rows_ - work.first_row);
    return work;
  }

 private:
  nbk_tile_grid grid_;
  Divisor token_blocks_;
  int64_t tokens_;
  int32_t rows_;
};

}  // namespace nbk::matmul

#endif  // CPP_KERNELS_MATMUL_TILE_SCHEDULER_CUH
