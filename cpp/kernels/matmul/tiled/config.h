// The tiled kernels' configuration: the work tiles, and the pipeline in shared memory. None of it
// affects the bits. README.md explains the terms.
#ifndef CPP_KERNELS_MATMUL_TILED_CONFIG_H
#define CPP_KERNELS_MATMUL_TILED_CONFIG_H

#include "cpp/kernels/matmul/shared_storage.h"
#include "cpp/kernels/matmul/tile_grid.h"

NBK_BEGIN_C

enum {
  NBK_CONSUMER_WARPS = 8,  // Each has one tile of 16 rows. They form two warpgroups.
  NBK_PRODUCER_WARPS = 4,
  NBK_FEWEST_TILE_TOKENS = 16,
  NBK_MOST_TILE_TOKENS = 128,
  NBK_MMA_SYNC_TILE_TOKENS = 64,
  // The epilogue takes this many tokens at a time through shared memory, as f32 rows of a
  // warpgroup's 64 outputs. The padding spreads a warp's stores over all banks.
  NBK_STAGED_TOKENS = 32,
  NBK_STAGED_PITCH = (64 + 4) * 4,
};

// What the two blocks of a cluster share. Each copies half of it, for both.
typedef enum nbk_multicast {
  NBK_MULTICAST_NONE,
  NBK_MULTICAST_X,
  NBK_MULTICAST_WEIGHTS
} nbk_multicast;

// Bytes within a stage, which starts with x.
typedef struct nbk_stage_layout {
  int32_t codes;
  int32_t code_pitch;  // From one warp's tile to the next.
  int32_t quant_params;
  int32_t quant_pitch;
  int32_t x_scales;
  int32_t bytes;
} nbk_stage_layout;

typedef struct nbk_tiled_config {
  nbk_tile_grid grid;  // Of one entry of a batch. Its tokens are a power of two.
  nbk_multicast multicast;
  int32_t blocks;
  int32_t band;  // The token blocks that go through all of the weight together.
  int32_t splits;
  int32_t stages;
  nbk_stage_layout stage;
  // Where each region of shared memory starts, after nbk_matmul_shared.
  int32_t staged_sums_at;
  int32_t stages_at;
  int32_t shared_bytes;
  float clocks;  // By the model.
} nbk_tiled_config;

// Whether TMA can copy x as the kernel gets it, and the codes of matrices in place.
bool nbk_can_map_x(const nbk_matmul_plan *plan);
bool nbk_can_map_weights(const nbk_matmul_plan *plan);

// It has no blocks if the kernel cannot take the plan.
nbk_tiled_config nbk_choose_tiled_config(const nbk_matmul_plan *plan,
                                         const nbk_resources *resources, bool has_wgmma);

// Whether that kernel takes the plan, and no other that gives the same bits would be quicker.
bool nbk_prefers_tiled(const nbk_matmul_plan *plan, const nbk_resources *resources, bool has_wgmma);

NBK_END_C

#endif  // CPP_KERNELS_MATMUL_TILED_CONFIG_H
