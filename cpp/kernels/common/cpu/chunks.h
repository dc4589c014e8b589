// The CPU's way through a quantized layout: a chunk of one row at a time, as floats.
#ifndef CPP_KERNELS_COMMON_CPU_CHUNKS_H
#define CPP_KERNELS_COMMON_CPU_CHUNKS_H

#include "cpp/kernels/common/cpu/codec.h"
#include "cpp/kernels/common/math/quantized_values.h"

enum { NBK_CHUNK = 1024 };

void nbk_cpu_load_floats(const nbk_part *part, int64_t position, int64_t count, float *values);

// Changes the `count` values of one group in place.
typedef void (*nbk_group_map)(const nbk_quantized_layout *layout, nbk_group group, float *values,
                              int64_t count);

// Reads part `from`, maps it group by group, and writes part `to`, whose format is narrow or f64.
void nbk_cpu_map(const nbk_quantized_layout *layout, int to, int from, nbk_group_map map,
                 nbk_overflow overflow);

#endif  // CPP_KERNELS_COMMON_CPU_CHUNKS_H
