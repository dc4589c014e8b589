// The inner loops of the CPU's matmul, for one instruction set. No pointer needs more than its
// type's alignment, and each result depends on the values and the count only.
#ifndef CPP_KERNELS_MATMUL_CPU_LOOPS_H
#define CPP_KERNELS_MATMUL_CPU_LOOPS_H

#include "cpp/kernels/quantized/cpu_chunks.h"

// The factors of consecutive groups of one row, as in nbk_group.
typedef struct nbk_factors {
  float scales[NBK_CHUNK];
  float zero_points[NBK_CHUNK];
  float offsets[NBK_CHUNK];
} nbk_factors;

typedef struct nbk_matmul_loops {
  // Looks up `count` 4-bit codes, which start at a byte, among 16 levels.
  void (*look_up)(float *values, const uint8_t *codes, int64_t count, const float *levels);
  // Turns levels into values. The first group has `head` of them, and each later one `group`.
  void (*apply)(float *values, int64_t count, int64_t head, int64_t group,
                const nbk_factors *factors);
  float (*dot)(const float *a, const float *b, int64_t count);
} nbk_matmul_loops;

const nbk_matmul_loops *nbk_matmul_loops_portable(void);

// AVX2 and FMA where the CPU has them, else the portable ones.
const nbk_matmul_loops *nbk_matmul_loops_best(void);

NBK_INLINE nbk_group nbk_group_at(const nbk_factors *factors, int64_t index) {
  return (nbk_group){factors->scales[index], factors->zero_points[index], factors->offsets[index]};
}

#endif  // CPP_KERNELS_MATMUL_CPU_LOOPS_H
