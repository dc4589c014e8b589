// Eviction policies and prefetches for L2.
#ifndef CPP_KERNELS_COMMON_DEVICE_PTX_L2_CUH
#define CPP_KERNELS_COMMON_DEVICE_PTX_L2_CUH

#include <cstdint>

namespace nbk {

// For what is read once. Anything else gets no policy at all: with even the normal one, data that
// all blocks read arrives a fifth more slowly.
__device__ __forceinline__ uint64_t evict_first() {
#if __CUDA_ARCH__ == 900
  // What createpolicy gives there. As a constant it needs no registers, and no moves for each copy.
  return 0x12F0000000000000ULL;
#else
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
#endif
}

// Safe before the wait: L2 is coherent, so a line that an earlier kernel writes later is updated.
__device__ __forceinline__ void prefetch([[maybe_unused]] const void *address) {
#if __CUDA_ARCH__ >= 900
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_DEVICE_PTX_L2_CUH
