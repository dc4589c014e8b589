// The decode kernel's configuration: how a block divides its work tile, and its shared memory. None
// of it affects the bits. README.md explains the terms.
#ifndef CPP_KERNELS_MATMUL_DECODE_CONFIG_H
#define CPP_KERNELS_MATMUL_DECODE_CONFIG_H

#include "cpp/kernels/matmul/shared_storage.h"
#include "cpp/kernels/matmul/tile_grid.h"

NBK_BEGIN_C

// The compiled kernels: X(tiles of a warp, its tokens, most consumer warps, clocks of a K tile).
// The clocks are a warp scheduler's, measured with int4 on an H100.
#define NBK_MATMUL_WARP_TILES(X) \
  X(1, 8, 16, 195) X(2, 8, 16, 415) X(2, 16, 16, 440) X(2, 32, 14, 665)

#define NBK_COUNT_ONE(...) +1  // NOLINT(bugprone-macro-parentheses)

enum {
  NBK_MATMUL_WARP_TILE_COUNT = NBK_MATMUL_WARP_TILES(NBK_COUNT_ONE),
  NBK_PRODUCERS = 2,    // Warps of a block that copy.
  NBK_SLIM_WARPS = 16,  // The most consumers of the slim kernel.
};

// Where each region of shared memory starts, after nbk_matmul_shared.
typedef struct nbk_decode_regions {
  int32_t weights;       // The ring's stages.
  int32_t x;             // A row for each token: a part for each stage, or all of it.
  int32_t quant_params;  // Gathered from a matrix in place, for each tile of each warp.
  int32_t norm;
  int32_t rms_partials;
  int32_t split_sums;  // f32 [split][token][row]. Many take the place of the table and the ring.
} nbk_decode_regions;

typedef struct nbk_matmul_config {
  nbk_tile_grid grid;
  int32_t warp_tile;  // In NBK_MATMUL_WARP_TILES, or an nbk_slim_tile.
  int32_t m_warps_shift;
  int32_t warps;         // Consumers.
  int32_t tiles;         // That a block has room for.
  int32_t matrix_tiles;  // The same for one matrix. An `up` has the second half.
  int32_t k_iters;
  int32_t stages;          // K iterations that shared memory holds.
  int32_t signal_k_iter;   // The next kernel may start once this is being fetched; -1 is at once.
  uint32_t signal_clocks;  // Or this long after the ring first moved.
  uint32_t pace_clocks;    // Between the stages of the first pass.
  bool shares;             // Two blocks fit a multiprocessor.
  bool has_resident_x;     // Shared memory has all of x, which the consumers fetch.
  bool fuses_norm;         // They also normalise it there.
  bool has_epilogue_warp;  // The output is so small that the second producer writes it.
  // Bytes in shared memory.
  int32_t x_pitch;
  int32_t split_bytes;
  int32_t row_tile_bytes;  // Of 16 rows, in a stage.
  int32_t stage_bytes;
  int32_t shared_bytes;
  nbk_decode_regions at;
  float clocks;  // By the model.
} nbk_matmul_config;

// The bytes of a token's split sums, padded so that a warp's stores do not collide.
NBK_INLINE int32_t nbk_sums_pitch(const nbk_matmul_config *config) {
  return (config->tiles * NBK_TILE + 4) * 4;
}

// The slim kernel keeps a row's sums together, in whole quads.
NBK_INLINE int32_t nbk_slim_sums_bytes(const nbk_weight_layout *layout) {
  return nbk_max(layout->splits, 4) * 4;
}

// Whether x first goes through the workspace.
NBK_INLINE bool nbk_prepares_x(const nbk_matmul_plan *plan, const nbk_matmul_config *config) {
  return plan->layout.k_tiles > 0 &&
         (plan->layout.group_slots > 0 || (plan->norm.data && !config->fuses_norm));
}

// It has no warps if nothing fits the shared memory, which no card from sm_80 on should see.
nbk_matmul_config nbk_choose_matmul_config(const nbk_matmul_plan *plan,
                                           const nbk_resources *resources);

// The weights that the slim kernel takes. All but the last two are packed, and all but the first
// have a scale for each K tile at most.
typedef enum nbk_slim_format {
  NBK_SLIM_INT4_FINE,  // Scaled every 32 columns, with any zero points or offsets.
  NBK_SLIM_INT4,
  NBK_SLIM_INT4_WITH_ZEROS,
  NBK_SLIM_E4M3,
  NBK_SLIM_E4M3_IN_PLACE,  // With a scale for each row at most.
  NBK_SLIM_PLAIN,
  NBK_SLIM_FORMATS,  // For any other.
} nbk_slim_format;

nbk_slim_format nbk_slim_format_of(const nbk_matmul_plan *plan);

// The slim kernels of each format, by a warp's rows and tokens.
typedef enum nbk_slim_tile {
  NBK_SLIM_16_BY_8,
  NBK_SLIM_32_BY_8,
  NBK_SLIM_16_BY_16,
  NBK_SLIM_TILES,
} nbk_slim_tile;

// For the slim kernel. It has no warps if that cannot take the call, or would not be quicker.
nbk_matmul_config nbk_choose_slim_config(const nbk_matmul_plan *plan,
                                         const nbk_resources *resources);

NBK_END_C

#endif  // CPP_KERNELS_MATMUL_DECODE_CONFIG_H
