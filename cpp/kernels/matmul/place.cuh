// Which share of a job a block and a warp have (see geometry.h).
#ifndef CPP_KERNELS_MATMUL_PLACE_CUH
#define CPP_KERNELS_MATMUL_PLACE_CUH

#include "cpp/kernels/common/async_copy.cuh"
#include "cpp/kernels/matmul/job.cuh"

namespace nbk {

struct Place {
  int64_t first_token;
  int tokens;
  int32_t first_row;
  int rows;  // Of each matrix. Warps multiply whatever lies in the tiles past them, and drop it.

  // Blocks that share weights are neighbours, so that all but one find them in L2.
  __device__ __forceinline__ Place(const Job &job, uint32_t index) {
    const nbk_geometry &geometry = job.geometry;
    first_token = int64_t{job.token_blocks.split(index)} * geometry.tokens;
    tokens = static_cast<int>(nbk_min(job.tokens - first_token, geometry.tokens));
    const auto block = static_cast<int32_t>(index);
    first_row = (block * geometry.fewest_tiles + nbk_min(block, geometry.fuller_blocks)) * NBK_TILE;
    rows = nbk_min((geometry.fewest_tiles + (block < geometry.fuller_blocks)) * NBK_TILE,
                   job.rows - first_row);
  }
};

// A multiplying warp. `tokens` is how many one has.
struct Warp {
  int index;
  int slice;
  int part;
  int first_token;

  __device__ __forceinline__ Warp(const Job &job, int warp, int tokens)
      : index(warp), slice(warp & job.tiling.slices - 1) {
    const nbk_geometry &geometry = job.geometry;
    const int rest = warp >> job.tiling.slice_shift;
    part = rest >> geometry.crew_shift;
    first_token = (rest - (part << geometry.crew_shift)) * tokens;
  }
};

// A stage's two barriers are neighbours: it is full, and then empty again.
__device__ __forceinline__ Barrier full_barrier(int stage) {
  return {shared_memory() + stage * NBK_STAGE_BARRIER_BYTES};
}

__device__ __forceinline__ Barrier empty_barrier(Barrier full) { return {full.address + 8}; }

}  // namespace nbk

#endif  // CPP_KERNELS_MATMUL_PLACE_CUH
