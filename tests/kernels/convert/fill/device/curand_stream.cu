#include <curand_kernel.h>

#include "tests/kernels/convert/fill/device/curand_stream.h"
#include "tests/support/cuda_check.cuh"

namespace {

__global__ void draw(uint32_t *words, float *normals, int count, uint64_t seed, uint64_t offset) {
  curandStatePhilox4_32_10_t state;
  curand_init(seed, 0, offset, &state);
  for (int i = 0; i < count; ++i) words[i] = curand(&state);
  curand_init(seed, 0, offset, &state);
  for (int i = 0; i < count; ++i) normals[i] = curand_normal(&state);
}

}  // namespace

void draw_from_curand(uint32_t *words, float *normals, int count, uint64_t seed, uint64_t offset) {
  draw<<<1, 1>>>(words, normals, count, seed, offset);
  check_cuda(cudaGetLastError());
}
