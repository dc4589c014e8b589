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
  nbk_route_plan route;  // It has no choices if the routing is given.
};

// It takes the place of the matmul's affines.
struct Exchange {
  float rms_partials[NBK_RMS_PARTIALS];
  uint64_t barriers[2];  // The producer has written `experts`; and `weights`.
  int32_t experts[NBK_DIRECT_WARPS + 1];
  float weights[NBK_DIRECT_WARPS + 1];
  float y[NBK_DIRECT_WARPS][NBK_TILE];
};
static_assert(sizeof(Exchange) <= sizeof(nbk_matmul_shared::affines));

__device__ __forceinline__ Exchange &exchange() {
  return shared<Exchange>(SharedStorage::affines());
}

__device__ __forceinline__ Mbarrier experts_barrier() {
  return {SharedStorage::affines() + static_cast<uint32_t>(offsetof(Exchange, barriers))};
}

__device__ __forceinline__ Mbarrier weights_barrier() { return {experts_barrier().address + 8}; }

// Barriers that no consumer waits at, for the producer's dry run.
__device__ __forceinline__ Stage spare_stage() { return SharedStorage::stage(NBK_MOST_STAGES); }
static_assert(offsetof(nbk_matmul_shared, extra_barriers) ==
              size_t{NBK_MOST_STAGES} * Stage::kBytes);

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
