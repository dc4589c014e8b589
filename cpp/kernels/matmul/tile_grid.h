// How the output is cut into work tiles: blocks of tokens by blocks of the weight's rows.
#ifndef CPP_KERNELS_MATMUL_TILE_GRID_H
#define CPP_KERNELS_MATMUL_TILE_GRID_H

#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/matmul/plan.h"

typedef struct nbk_tile_grid {
  int64_t token_blocks;
  int64_t row_blocks;
  int32_t tokens;  // Of a work tile. The last may have fewer.
  // Tiles of 16 rows are spread evenly: the first `fuller_blocks` have one more than
  // `fewest_tiles`.
  int32_t fewest_tiles;
  int32_t fuller_blocks;
} nbk_tile_grid;

static inline int32_t nbk_row_tiles(const nbk_matmul_plan *plan) {
  return nbk_div_ceil(plan->rows, (int32_t)NBK_TILE);
}

// `row_blocks` is from 1 to that.
static inline nbk_tile_grid nbk_tile_grid_of(const nbk_matmul_plan *plan, int32_t tokens,
                                             int64_t row_blocks) {
  const nbk_tile_grid grid = {nbk_div_ceil(plan->tokens, tokens), row_blocks, tokens,
                              (int32_t)(nbk_row_tiles(plan) / row_blocks),
                              (int32_t)(nbk_row_tiles(plan) % row_blocks)};
  return grid;
}

static inline int64_t nbk_work_tiles(const nbk_tile_grid *grid) {
  return grid->row_blocks * grid->token_blocks;
}

#endif  // CPP_KERNELS_MATMUL_TILE_GRID_H
