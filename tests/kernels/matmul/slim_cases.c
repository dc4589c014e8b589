#include "tests/kernels/matmul/slim_cases.h"

#include "tests/support/op.h"
#include "tests/support/random.h"

typedef struct shape {
  const char *scheme;
  int64_t n;
  int64_t k;
  unsigned flags;
  int variants;           // Each has other formats and options.
  bool suits_sanitizers;  // Its first variant.
} shape;

// clang-format off
static const shape shapes[] = {
    // One, two, four and eight splits, most with a partial last K iteration.
    {"i4 g128", 41, 128, UP, 4, true},
    {"u4 row zeros", 7, 256, 0, 4, false},
    {"i4 g256", 35, 384, UP, 4, false},
    {"e4m3 blocks", 19, 1152, 0, 4, true},
    {"e4m3 tensor", 50, 384, IN_PLACE | UP, 4, false},
    {"plain", 33, 64, 0, 4, false},  // The second split has no K tile.
    {"plain many rows", 20, 64, UP, 2, false},
    {"plain packed", 17, 704, UP, 4, false},
    // Norms: of one token, the short one takes up to 4,096 columns and needs eight warps.
    {"i4 g128", 21, 640, NORM, 6, true},
    {"e4m3 row", 18, 2176, IN_PLACE | NORM | UP, 3, true},
    {"plain", 9, 4096, NORM, 3, false},
    {"i4 g128 zeros", 16, 4224, NORM, 3, true},
    {"e4m3 row", 24, 256, NORM | UP, 3, false},
    // The ring wraps, with x resident and streamed.
    {"plain", 23, 3904, UP, 2, true},
    {"i4 row", 19, 16512, 0, 2, true},
    {"u4 g128 zeros", 19, 9344, UP, 2, false},
    {"e4m3 blocks e8m0", 30, 13440, 0, 2, false},
    {"e4m3 row", 17, 13440, IN_PLACE, 2, false},
    {"i4 g128", 17, 16384, NORM, 2, false},
    // 100 to 131 row tiles leave an H100 spare blocks.
    {"i4 g128", 1590, 640, ACCUMULATE, 2, true},
    {"u4 g128 zeros", 2090, 640, NORM | UP, 1, false},
    {"plain", 1601, 2112, RESIDUAL, 1, false},
    // Up to 16 tokens need one matrix and eight splits. Their ring wraps after four K iterations.
    {"i4 g128", 37, 4480, 0, 4, true},
    {"u4 g128 zeros", 21, 4224, 0, 2, false},
    {"i4 g256", 35, 1280, 0, 2, false},
    {"plain", 1610, 2368, 0, 2, false},
    // Blocks with several row tiles, and some with one fewer.
    {"e4m3 row", 4300, 384, 0, 1, false},
    {"i4 g128", 17000, 128, 0, 1, false},
    // Two tiles for each warp.
    {"i4 g128", 2120, 640, UP, 2, true},
    {"u4 g128 zeros", 2130, 640, NORM | UP, 2, false},
    {"i4 g256", 2120, 3200, UP, 1, false},
    {"e4m3 row", 8460, 256, IN_PLACE | UP, 1, false},
    {"e4m3 row", 16900, 640, IN_PLACE, 1, false},
    {"plain", 8450, 320, UP, 1, false},
    {"plain packed", 16910, 128, 0, 1, false},
    {"e4m3 row", 7300, 256, UP, 2, false},  // Only with fewer than 132 multiprocessors.
    // Several scales in a K tile.
    {"u4 g32 zeros", 37, 8576, 0, 2, true},
    {"u4 g32 offsets", 22, 1152, NORM | UP, 2, true},
    {"u4 g64 float zeros", 45, 384, UP, 2, false},
    {"i4 g64 zeros", 19, 4096, NORM, 2, false},
    {"i4 g32", 2120, 640, UP, 2, false},
};
// clang-format on

static void choose_activation(matmul_case *which, int turn) {
  const bool is_gated = which->flags & UP;
  which->activation = turn % (NBK_ACTIVATION_SOFT_CAP + 1);
  if (which->activation == (is_gated ? NBK_ACTIVATION_SOFT_CAP : NBK_ACTIVATION_SWIGLU_OAI))
    which->activation = is_gated ? NBK_ACTIVATION_SILU : NBK_ACTIVATION_NONE;
  if (which->activation == NBK_ACTIVATION_SOFT_CAP || (is_gated && turn % 3 == 0))
    which->limit = 0.75F;
}

static matmul_case vary(const shape *from, int index) {
  static const unsigned residuals[] = {0, RESIDUAL, ACCUMULATE};
  uint64_t random = (uint64_t)index;
  // The slim kernel needs rows that start at multiples of 16 bytes.
  matmul_case which = {from->scheme,
                       24,
                       from->n,
                       from->k,
                       from->flags,
                       .x = index % 2 ? NBK_F16 : NBK_BF16,
                       .x_at = index % 4 < 2 ? DENSE : PADDED,
                       .out_at = PADDED,
                       .rest_at = PADDED,
                       .seed = (uint64_t)index,
                       .rest = float_formats[index % 3]};
  which.out = float_formats[random_int(&random, 0, 3) % 3];  // f32 shows the most bits.
  const unsigned steps = BIAS | CONSTANT | (from->flags & UP ? UP_BIAS : 0);
  which.flags |= (unsigned)random_bits(&random) & steps;
  if (!(from->flags & (RESIDUAL | ACCUMULATE))) which.flags |= residuals[random_int(&random, 0, 2)];
  // The slim kernel would leave such a call to another.
  if (!(which.flags & (NORM | RESIDUAL | ACCUMULATE)) && which.out != NBK_F32)
    which.flags |= RESIDUAL;
  choose_activation(&which, index);
  return which;
}

bool find_slim_case(int index, slim_case *found) {
  int variant = index;
  for (const shape *next = shapes; next < shapes + COUNT_OF(shapes); ++next) {
    if (variant < next->variants) {
      *found = (slim_case){vary(next, index),
                           {1, 2, 3 + index / 2 % 2, 5 + index % 4, 9 + index % 8},
                           next->suits_sanitizers && variant == 0};
      return true;
    }
    variant -= next->variants;
  }
  return false;
}
