// The direct kernels' arguments, and what a block and a warp have of the work.
#ifndef CPP_KERNELS_MOE_DIRECT_PARAMS_CUH
#define CPP_KERNELS_MOE_DIRECT_PARAMS_CUH

#include "cpp/kernels/moe/direct/config.h"
#include "cpp/kernels/moe/params.cuh"

namespace nbk::moe::direct {

using matmul::SharedStorage;

struct Params : moe::Params {
  nbk_direct_config own;
  nbk_rows h_rows;  // One for each pair.
  nbk_moe_plan plan;
};

// It takes the place of the matmul's affines.
struct Exchange {
  float rms_partials[NBK_RMS_PARTIALS];
  float weights[NBK_DIRECT_WARPS + 1];
  float y[NBK_DIRECT_WARPS][NBK_TILE];
};
static_assert(sizeof(Exchange) <= sizeof(nbk_matmul_shared::affines));

__device__ __forceinline__ Exchange &exchange() {
  return shared<Exchange>(SharedStorage::affines());
}

// Some row tiles, for one choice of a token or for all. Warp w has tile w % tiles of choice
// w / tiles.
struct Block {
  int token;
  int first_choice;
  int choices;
  int first_tile;
  int tiles;

  __device__ __forceinline__ explicit Block(const Params &params) {
    const uint32_t blocks = params.own.token_blocks;
    const uint32_t per_token = nbk_pairs_per_token(&params.plan);
    const uint32_t runs = params.is_up ? per_token : 1;
    // The blocks are dealt evenly to the runs of row tiles, and the tiles to a run's blocks.
    const uint32_t within = blockIdx.x % blocks;
    const uint32_t run = within * runs / blocks;
    const uint32_t first = (run * blocks + runs - 1) / runs;
    const uint32_t count = ((run + 1) * blocks + runs - 1) / runs - first;
    const uint32_t fewest = params.layout.tiles / count;
    const uint32_t fuller = params.layout.tiles % count;
    token = static_cast<int>(blockIdx.x / blocks);
    first_choice = static_cast<int>(run);
    choices = static_cast<int>(params.is_up ? 1 : per_token);
    first_tile = static_cast<int>((within - first) * fewest + nbk_min(within - first, fuller));
    tiles = static_cast<int>(fewest + (within - first < fuller));
  }

  __device__ __forceinline__ int warps() const { return choices * tiles; }
  __device__ __forceinline__ int first_pair(const Params &params) const {
    return token * nbk_pairs_per_token(&params.plan) + first_choice;
  }
};

}  // namespace nbk::moe::direct

#endif  // CPP_KERNELS_MOE_DIRECT_PARAMS_CUH
