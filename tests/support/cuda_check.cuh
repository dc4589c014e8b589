// A CUDA error in a test's own code aborts the test, which fails it.
#ifndef TESTS_SUPPORT_CUDA_CHECK_CUH
#define TESTS_SUPPORT_CUDA_CHECK_CUH

#include <cstdio>
#include <cstdlib>

inline void check_cuda(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
  std::abort();
}

#endif  // TESTS_SUPPORT_CUDA_CHECK_CUH
