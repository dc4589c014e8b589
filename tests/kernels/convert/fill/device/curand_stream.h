// What cuRAND's own stateful device API draws after curand_init(seed, 0, offset).
#ifndef TESTS_KERNELS_CONVERT_FILL_DEVICE_CURAND_STREAM_H
#define TESTS_KERNELS_CONVERT_FILL_DEVICE_CURAND_STREAM_H

#include <nibkern/types/config.h>

NBK_BEGIN_C

// Into GPU memory, on the default stream: `count` results of curand, and of curand_normal.
void draw_from_curand(uint32_t *words, float *normals, int count, uint64_t seed, uint64_t offset);

NBK_END_C

#endif  // TESTS_KERNELS_CONVERT_FILL_DEVICE_CURAND_STREAM_H
