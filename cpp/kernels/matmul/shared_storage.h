// The start of a matmul block's shared memory, which the pipeline, the epilogue and the codecs use
// whatever the mainloop. A mainloop's own regions follow, with sizes that the host works out.
#ifndef CPP_KERNELS_MATMUL_SHARED_STORAGE_H
#define CPP_KERNELS_MATMUL_SHARED_STORAGE_H

#include <nibkern/types/arithmetic.h>
#include <stddef.h>

#include "cpp/kernels/common/weight/layout.h"

enum {
  NBK_MOST_STAGES = 16,
  NBK_MOST_TILES = 16,               // Of 16 rows, in a block: of both matrices together.
  NBK_RESERVED_SHARED_BYTES = 1024,  // By CUDA, for each block.
};

typedef struct nbk_matmul_shared {
  uint64_t stages[NBK_MOST_STAGES][2];  // The mbarriers of each: full, and then empty.
  uint64_t extra_barriers[2];           // For the kernel's own use.
  NBK_ALIGNAS(128)
  float affines[NBK_MOST_TILES * NBK_TILE * 2];  // A scale and a bias for each row.
  // Left out unless the codec uses it. Each lane has a copy in its own bank, so no look-ups
  // collide.
  uint32_t table[NBK_MOST_LEVELS][32];
} nbk_matmul_shared;

NBK_CONSTEXPR int32_t nbk_matmul_shared_bytes(bool has_table) {
  return (int32_t)(has_table ? sizeof(nbk_matmul_shared) : offsetof(nbk_matmul_shared, table));
}

// The most that each of two blocks can have, where one could have `whole`.
NBK_CONSTEXPR int32_t nbk_half_of_shared(int32_t whole) {
  return (whole - NBK_RESERVED_SHARED_BYTES) / 2;
}

#endif  // CPP_KERNELS_MATMUL_SHARED_STORAGE_H
