// The tiled kernels' configuration: the work tiles, and the pipeline in shared memory. Only
// `splits` affects the bits, and it never depends on M. README.md explains the terms.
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
  NBK_FEWEST_OWN_TOKENS = 8,  // Of a work tile, for each block of a cluster that splits K.
  NBK_ADDED_TOKENS = 16,      // For each block of the kernel that adds splits from the workspace.
  // Up to here two wgmma blocks with 4-bit weights have the registers to share a multiprocessor.
  NBK_MOST_SHARING_TOKENS = 32,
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
  // The log2 of the blocks that split a work tile's K, and of the rounds in which they take all the
  // splits. If both are 0, a block takes them all in one turn.
  int32_t split_shift;
  int32_t round_shift;
  // Those blocks are no cluster. They write their sums to the workspace, for a second kernel.
  bool uses_workspace;
  bool shares;       // Two blocks fit a multiprocessor.
  bool maps_packed;  // TMA gathers packed tiles that lie apart.
  int32_t stages;
  nbk_stage_layout stage;
  // Where each region of shared memory starts, after nbk_matmul_shared.
  int32_t staged_sums_at;
  int32_t split_barriers_at;
  int32_t split_sums_at;
  int32_t stages_at;
  int32_t shared_bytes;
  float clocks;  // By the model.
} nbk_tiled_config;

typedef struct nbk_tiled_card {
  nbk_resources resources;
  bool has_wgmma;
  // The clusters of four that run at once, with one block on a multiprocessor and with two.
  int32_t quads[2];
} nbk_tiled_card;

// With as many clusters of four as any card of that size has.
static inline nbk_tiled_card nbk_tiled_card_of(nbk_resources resources, bool has_wgmma) {
  const nbk_tiled_card card = {
      resources, has_wgmma, {resources.multiprocessors / 4, resources.multiprocessors / 2}};
  return card;
}

NBK_INLINE int32_t nbk_cluster_blocks(const nbk_tiled_config *config) {
  return config->multicast ? 2 : config->uses_workspace ? 1 : 1 << config->split_shift;
}

// Whether a turn is one split.
NBK_INLINE bool nbk_takes_rounds(const nbk_tiled_config *config) {
  return config->split_shift + config->round_shift > 0;
}

// Whether TMA can copy x as the kernel gets it, and the codes of matrices in place.
bool nbk_can_map_x(const nbk_matmul_plan *plan);
bool nbk_can_map_weights(const nbk_matmul_plan *plan);

// The spare workspace that may speed up a matmul of up to `tokens` with 16-bit x.
int64_t nbk_useful_spare_bytes(const nbk_weight_layout *layout, int32_t matrices, int64_t tokens);

// It has no blocks if the kernel cannot take the plan.
nbk_tiled_config nbk_choose_tiled_config(const nbk_matmul_plan *plan, const nbk_tiled_card *card);

// False where the decode kernel takes the plan on any card, which spares a decode step the search.
bool nbk_may_prefer_tiled(const nbk_matmul_plan *plan);

// Whether the config takes the plan, and no other kernel that gives the same bits would be quicker.
bool nbk_prefers_tiled(const nbk_matmul_plan *plan, const nbk_tiled_config *config,
                       const nbk_resources *resources);

NBK_END_C

#endif  // CPP_KERNELS_MATMUL_TILED_CONFIG_H
