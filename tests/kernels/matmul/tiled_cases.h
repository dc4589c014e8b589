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
    {61, 4090, 1168}, {380, 500, 272},   {127, 4096, 1280},  {250, 4100, 640}, {1500, 250, 272},
    {700, 5000, 272}, {1500, 100, 1168}, {380, 500, 2064},   {380, 250, 2064}, {190, 4090, 3600},
    {700, 500, 3600}, {500, 5000, 3600}, {3000, 1100, 4112},
};

static const tiled_shape narrow_shape = {1029, 35, 2704};

// With a workspace. The first is small enough for the sanitizers.
static const tiled_shape workspace_shapes[] = {
    {1029, 35, 5008}, {40, 4090, 5008}, {70, 4090, 5008}, {130, 500, 9360}};

#endif  // TESTS_KERNELS_MATMUL_TILED_CASES_H
