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

// For what the next kernel reads once and then discards. Otherwise it would stay in L2.
__device__ __forceinline__ uint64_t evict_last() {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_last.b64 %0;" : "=l"(policy));
  return policy;
}

// Safe before the wait: L2 is coherent, so a line that an earlier kernel writes later is updated.
__device__ __forceinline__ void prefetch([[maybe_unused]] const void *address) {
#if __CUDA_ARCH__ >= 900
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

// Drops a line without writing it back. Reading it afterwards gives anything.
__device__ __forceinline__ void discard_line(const void *address) {
  asm volatile("discard.global.L2 [%0], 128;" ::"l"(address) : "memory");
}

__device__ __forceinline__ void store_with_policy(float *to, float4 values, uint64_t policy) {
  asm volatile("st.global.L2::cache_hint.v4.f32 [%0], {%1, %2, %3, %4}, %5;" ::"l"(to),
               "f"(values.x), "f"(values.y), "f"(values.z), "f"(values.w), "l"(policy)
               : "memory");
}

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_DEVICE_PTX_L2_CUH
