// The inner loops of the CPU's matmul and norm, for one instruction set. No pointer needs more than
// its type's alignment, and each result depends on the values and the count only.
#ifndef CPP_KERNELS_COMMON_CPU_VECTOR_LOOPS_H
#define CPP_KERNELS_COMMON_CPU_VECTOR_LOOPS_H

#include "cpp/kernels/common/cpu/chunks.h"

// The quant params of consecutive groups of one row, as in nbk_group.
typedef struct nbk_quant_params {
  float scales[NBK_CHUNK];
  float zero_points[NBK_CHUNK];
  float offsets[NBK_CHUNK];
} nbk_quant_params;

typedef struct nbk_vector_loops {
  // Looks up `count` 4-bit codes, which start at a byte, among 16 levels.
  void (*look_up)(float *values, const uint8_t *codes, int64_t count, const float *levels);
  // Decodes codes of an 8-bit float format that has a sign.
  void (*widen)(float *values, const uint8_t *codes, int64_t count, nbk_format format);
  // Turns levels into values. The first group has `head` of them, and each later one `group`.
  void (*apply)(float *values, int64_t count, int64_t head, int64_t group,
                const nbk_quant_params *quant_params);
  float (*dot)(const float *a, const float *b, int64_t count);
} nbk_vector_loops;

const nbk_vector_loops *nbk_vector_loops_portable(void);

// AVX2 and FMA where the CPU has them, else the portable ones.
const nbk_vector_loops *nbk_vector_loops_best(void);

NBK_INLINE nbk_group nbk_group_at(const nbk_quant_params *quant_params, int64_t index) {
  return (nbk_group){quant_params->scales[index], quant_params->zero_points[index],
                     quant_params->offsets[index]};
}

#endif  // CPP_KERNELS_COMMON_CPU_VECTOR_LOOPS_H
