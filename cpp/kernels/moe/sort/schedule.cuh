// The tile scheduler: lists the work tiles of a grouped matmul, for the experts that have tokens.
#ifndef CPP_KERNELS_MOE_SORT_SCHEDULE_CUH
#define CPP_KERNELS_MOE_SORT_SCHEDULE_CUH

#include "cpp/kernels/moe/sort/params.cuh"

namespace nbk::moe::sort {

// An expert's token blocks go through its rows this many at a time, and share them in L2.
constexpr uint32_t kBand = 8;

// The expert that has a token block.
__device__ __forceinline__ int find_expert(const Params &params, uint32_t token_block) {
  int expert = 0;
#pragma unroll 1
  for (int step = 1 << (31 - __clz(params.experts)); step > 0; step /= 2) {
    const int next = nbk_min(expert + step, params.experts);
    if (Extents::high(word(params.at.starts, next)) <= token_block) expert = next;
  }
  return expert;
}

__device__ __forceinline__ nbk_expert_tile work_tile(const Params &params, uint32_t tiles,
                                                     uint32_t row_blocks, uint32_t index) {
  const int expert = find_expert(params, index / row_blocks);
  const uint32_t start = word(params.at.starts, expert);
  const uint32_t token_blocks = Extents::high(word(params.at.starts, expert + 1) - start);
  const uint32_t band = (index / row_blocks - Extents::high(start)) / kBand * kBand;
  const uint32_t width = nbk_min(token_blocks - band, kBand);
  index -= (Extents::high(start) + band) * row_blocks;
  const auto first_token = static_cast<int>(band + index % width) * params.config.tile_tokens;
  const uint32_t row_block = index / width;
  const uint32_t fewest = tiles / row_blocks;
  const uint32_t fuller = tiles % row_blocks;
  const int tokens = static_cast<int>(word(params.at.tokens, expert)) - first_token;
  return {Extents::low(start) + first_token,
          static_cast<int32_t>(row_block * fewest + nbk_min(row_block, fuller)),
          static_cast<int16_t>(expert),
          static_cast<int16_t>(nbk_min(tokens, params.config.tile_tokens)),
          static_cast<int16_t>(fewest + (row_block < fuller)),
          token_blocks == 1};
}

// For `threads` of each block together.
__device__ __forceinline__ void list_work_tiles(const Params &params, int which, uint32_t thread,
                                                uint32_t threads) {
  const nbk_grouped_config &config = params.config.of[which];
  const uint32_t tiles = (which == NBK_UP ? params.plan.up : params.plan.down).layout.tiles;
  const uint32_t blocks = config.blocks;
  const uint32_t token_blocks = Extents::high(word(params.at.starts, params.experts));
  uint32_t row_blocks = (tiles + config.most_tiles - 1) / config.most_tiles;
  const uint32_t turns = (token_blocks * row_blocks + blocks - 1) / blocks;
  // Smaller work tiles fill the last turn. wgmma takes as long over fewer rows.
  if (turns == 1 || (turns > 1 && !params.config.has_wgmma))
    row_blocks = nbk_min(turns * blocks / token_blocks, tiles);
#pragma unroll 1
  for (uint32_t place = thread * gridDim.x + blockIdx.x; place < (turns + 1) * blocks;
       place += threads * gridDim.x) {
    // Each turn is shifted, or some blocks would always get an expert's full token block.
    const uint32_t turn = place / blocks;
    const uint32_t index = turn * blocks + (place + turn) % blocks;
    nbk_expert_tile work = {};
    if (index < token_blocks * row_blocks) work = work_tile(params, tiles, row_blocks, index);
    config.work[place] = work;
  }
}

}  // namespace nbk::moe::sort

#endif  // CPP_KERNELS_MOE_SORT_SCHEDULE_CUH
