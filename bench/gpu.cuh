#ifndef BENCH_GPU_CUH
#define BENCH_GPU_CUH

#include <cstdio>
#include <cstdlib>

#include "bench/bench.h"

inline void require_cuda(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "bench: CUDA: %s\n", cudaGetErrorString(error));
  std::exit(EXIT_FAILURE);
}

#endif  // BENCH_GPU_CUH
