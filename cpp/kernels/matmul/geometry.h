// How the GPU kernel divides a matmul, and its shared memory.
//
// A block has slices x parts warps. The steps of K are dealt to the slices in turn, one each in a
// round; a part is a few tiles of 16 rows. A warp adds up its steps in order, and the block then
// adds the slices in order. So only the number of slices affects the bits, and M has no say in it.
#ifndef CPP_KERNELS_MATMUL_GEOMETRY_H
#define CPP_KERNELS_MATMUL_GEOMETRY_H

#include "cpp/kernels/matmul/plan.h"

NBK_BEGIN_C

// The compiled kernels: X(tiles for each warp, tokens, most warps, blocks that share an SM).
#ifndef NBK_MATMUL_VARIANTS
#define NBK_MATMUL_VARIANTS(X) X(1, 8, 16, 2) X(2, 16, 8, 2) X(2, 32, 8, 1) X(2, 64, 8, 1)
#endif

#define NBK_COUNT_ONE(...) +1  // NOLINT(bugprone-macro-parentheses)

enum {
  NBK_MATMUL_VARIANT_COUNT = NBK_MATMUL_VARIANTS(NBK_COUNT_ONE),
  NBK_MOST_STAGES = 16,
  NBK_STAGE_BARRIER_BYTES = 16,
  NBK_TABLE_AT = NBK_MOST_STAGES * NBK_STAGE_BARRIER_BYTES,
  NBK_TABLE_BYTES = NBK_MOST_LEVELS * 32 * 4,  // A copy for each bank.
  NBK_STRANDS = 32,                            // Partial sums of squares in a row of x.
};

typedef struct nbk_geometry {
  int32_t variant;
  int32_t slices;  // A power of two.
  int32_t slice_shift;
  int32_t warps;   // That multiply.
  int32_t tiles;   // That a block has room for.
  int32_t matrix_tiles;  // The same for one matrix. An `up` has the second half.
  // Tiles are spread evenly: the first `fuller_blocks` have one more than `fewest_tiles`.
  int32_t fewest_tiles;
  int32_t fuller_blocks;
  int32_t tokens;  // Of a block.
  int32_t rounds;
  int32_t stages;        // Rounds that shared memory holds.
  int32_t signal_round;  // When the next kernel may start.
  int32_t lookahead;
  bool fuses_norm;  // Shared memory then holds all of x.
  int64_t row_blocks;
  int64_t token_blocks;
  // Bytes in shared memory.
  int32_t x_pitch;
  int32_t slice_bytes;
  int32_t tile_bytes;
  int32_t stage_bytes;
  int32_t x_at;
  int32_t weights_at;
  int32_t factors_at;
  int32_t scratch_at;
  int32_t strands_at;
  int32_t shared_bytes;
} nbk_geometry;

// For the widened factors of one record.
NBK_CONSTEXPR int32_t nbk_scratch_bytes(bool has_zeros) { return NBK_STEP * (has_zeros ? 8 : 4); }

// The bytes of a token's f32 sums in shared memory, padded so that a warp's stores do not collide.
NBK_INLINE int32_t nbk_sums_pitch(const nbk_geometry *geometry) {
  return (geometry->tiles * NBK_TILE + 4) * 4;
}

// The codec that code compiled for an architecture uses.
nbk_codec nbk_codec_on(const nbk_tiling *tiling, int32_t architecture);

nbk_geometry nbk_choose_geometry(const nbk_matmul_plan *plan, const nbk_resources *resources);

NBK_END_C

#endif  // CPP_KERNELS_MATMUL_GEOMETRY_H
