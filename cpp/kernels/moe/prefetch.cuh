// Prefetches, for weights that a later kernel copies and for small reads that would wait in turn.
#ifndef CPP_KERNELS_MOE_PREFETCH_CUH
#define CPP_KERNELS_MOE_PREFETCH_CUH

namespace nbk::moe {

// For one lane. Both the address and the size are multiples of 16.
__device__ __forceinline__ void prefetch_bulk([[maybe_unused]] const void *address,
                                              [[maybe_unused]] int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
#endif
}

// L1 is not coherent, so this is only for what no kernel in flight writes.
__device__ __forceinline__ void prefetch_to_l1(const void *address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

}  // namespace nbk::moe

#endif  // CPP_KERNELS_MOE_PREFETCH_CUH
