// How a GPU runs a mixture of experts: its workspace, and each grouped matmul's blocks and shared
// memory. None of it affects the bits. README.md explains the terms.
#ifndef CPP_KERNELS_MOE_CONFIG_H
#define CPP_KERNELS_MOE_CONFIG_H

#include "cpp/kernels/matmul/tiled/config.h"
#include "cpp/kernels/moe/plan.h"

NBK_BEGIN_C

enum {
  NBK_MOST_PAIRS = 1 << 16,  // Of a chunk.
  NBK_MOST_BLOCKS = 512,     // Of a grouped matmul.
  NBK_DECODE_TOKENS = 24,    // Of a work tile, at most.
  NBK_WGMMA_TOKENS = 160,    // Likewise. It is what two sets of accumulators leave room for.
  NBK_SWIZZLE_ROWS = 8,      // With wgmma, each expert's rows start at a multiple of this.
  NBK_PANEL_PADDING = 32,    // Without, it spreads the rows that a warp reads over all banks.
};

// The tokens that wgmma multiplies for a work tile.
NBK_CONSTEXPR int32_t nbk_wgmma_width(int32_t tokens) {
  return tokens <= 64 ? 64 : tokens <= 128 ? 128 : NBK_WGMMA_TOKENS;
}

// Sorted rows of 16-bit values, cut into panels of columns. A work tile's part of a panel is one
// run of bytes, which is already what shared memory must hold.
typedef struct nbk_panels {
  uint8_t *data;
  int64_t panel_bytes;
  int32_t pitch;
  int32_t column_shift;  // The log2 of a panel's columns.
  int32_t swizzle;       // NBK_SWIZZLE_ROWS - 1, or 0 for none.
} nbk_panels;

NBK_INLINE uint8_t *nbk_address_in_panels(const nbk_panels *panels, int32_t row, int32_t column) {
  const int32_t panel = column >> panels->column_shift;
  const int32_t byte = (column - (panel << panels->column_shift)) * 2;
  return panels->data + panel * panels->panel_bytes + (int64_t)row * panels->pitch +
         (byte ^ (row & panels->swizzle) * 16);
}

// Some tokens of one expert, by some of its row tiles.
typedef struct nbk_expert_tile {
  NBK_ALIGNAS(16) int32_t first_row;  // Among the sorted rows.
  int32_t first_tile;
  int16_t expert;
  int16_t tokens;  // 0 ends a block's turns.
  int16_t tiles;
  int16_t is_read_once;  // No other work tile has these weights.
} nbk_expert_tile;

// What one choice of a token adds to its output.
typedef struct nbk_term {
  NBK_ALIGNAS(16) int32_t row;  // Among the sorted rows, or NBK_SKIPPED.
  float weight;                 // Of a skipped one, 0. NaN reports a fault.
  int32_t expert;
} nbk_term;

typedef struct nbk_grouped_config {
  nbk_panels in;
  nbk_expert_tile *work;  // Block b has element b of each run of `blocks`.
  int32_t blocks;
  int32_t most_tiles;     // Of a work tile.
  nbk_tiled_config ring;  // Only its stages, and their place in shared memory.
} nbk_grouped_config;

enum { NBK_UP, NBK_DOWN };

typedef struct nbk_moe_config {
  bool has_wgmma;
  int32_t tile_tokens;  // The most in a work tile.
  nbk_grouped_config of[2];
  // Where the first matmul writes. It is the second's input, unless that has a column map.
  nbk_panels h;
  nbk_rows y;  // f32
  nbk_term *terms;
} nbk_moe_config;

NBK_INLINE int32_t nbk_pairs_per_token(const nbk_moe_plan *plan) {
  return plan->choices + plan->shared;
}

// The most tokens of a chunk.
static inline int64_t nbk_chunk_tokens(const nbk_moe_plan *plan) {
  return NBK_MOST_PAIRS / nbk_max(nbk_pairs_per_token(plan), 1);
}

// A ring in that part of shared memory, whose stages each hold some x and then some packed tiles.
typedef struct nbk_ring_request {
  int32_t start;
  int32_t end;
  int32_t x_bytes;
  int32_t tiles;
  int32_t alignment;
} nbk_ring_request;

// Returns the stages that fit.
int32_t nbk_fit_ring(const nbk_weight_layout *layout, nbk_ring_request request,
                     nbk_tiled_config *ring);

// Whether an expert is likely to have more tokens than the decode kernel is quick for.
bool nbk_has_many_tokens(const nbk_moe_plan *plan);

// `plan` is one chunk. Returns false if the shared memory is too small, which no card from sm_80 on
// should see.
bool nbk_choose_moe_config(const nbk_moe_plan *plan, const nbk_resources *resources, bool has_wgmma,
                           void *workspace, nbk_moe_config *config);

NBK_END_C

#endif  // CPP_KERNELS_MOE_CONFIG_H
