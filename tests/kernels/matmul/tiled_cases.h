// Shapes that lead the tiled kernel's model to each of its choices.
#ifndef TESTS_KERNELS_MATMUL_TILED_CASES_H
#define TESTS_KERNELS_MATMUL_TILED_CASES_H

#include <stdint.h>

typedef struct tiled_shape {
  int64_t m;
  int64_t n;
  int64_t k;
} tiled_shape;

static const tiled_shape tiled_shapes[] = {
    {61, 4090, 1168},  {40, 4096, 1152}, {127, 4096, 1280}, {250, 4100, 640},   {33, 17000, 384},
    {100, 17000, 256}, {700, 5000, 272}, {1500, 100, 1168}, {3000, 1100, 4112},
};

#endif  // TESTS_KERNELS_MATMUL_TILED_CASES_H
