// mbarrier: a barrier in shared memory that also counts the bytes of asynchronous copies.
#ifndef CPP_KERNELS_COMMON_DEVICE_PTX_MBARRIER_CUH
#define CPP_KERNELS_COMMON_DEVICE_PTX_MBARRIER_CUH

#include "cpp/kernels/common/device/shared.cuh"

namespace nbk {

// Eight bytes of shared memory. A phase ends when its warps have arrived and its copies are done.
struct Mbarrier {
  uint32_t address;

  // For one thread, ahead of a __syncthreads. `threads` arrive alone.
  __device__ __forceinline__ void init(int warps, int threads = 0) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(warps * kWarp + threads)
                 : "memory");
#if __CUDA_ARCH__ >= 900
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
  }

  // For a whole warp.
  __device__ __forceinline__ void arrive() const {
    asm volatile("{.reg .b64 state; mbarrier.arrive.shared.b64 state, [%0];}" ::"r"(address)
                 : "memory");
  }

  // Until the latest phase with this parity has ended. The first has parity 0.
  __device__ __forceinline__ void wait(uint32_t parity) const {
#if __CUDA_ARCH__ >= 900
#define NBK_POLL "try_wait"
#else
#define NBK_POLL "test_wait"
#endif
    asm volatile(
        "{.reg .pred done;\n"
        "again: mbarrier." NBK_POLL
        ".parity.shared.b64 done, [%0], %1;\n"
        "@!done bra again;}" ::"r"(address),
        "r"(parity)
        : "memory");
#undef NBK_POLL
  }
};

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_DEVICE_PTX_MBARRIER_CUH
