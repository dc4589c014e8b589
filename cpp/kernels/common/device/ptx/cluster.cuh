// Thread block clusters, from sm_90 on: blocks that run at once, and reach each other's shared
// memory.
#ifndef CPP_KERNELS_COMMON_DEVICE_PTX_CLUSTER_CUH
#define CPP_KERNELS_COMMON_DEVICE_PTX_CLUSTER_CUH

#include "cpp/kernels/common/device/ptx/mbarrier.cuh"

namespace nbk {

#if __CUDA_ARCH__ >= 900 || !defined(__CUDA_ARCH__)
__device__ __forceinline__ int cluster_rank() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

// __syncthreads for all of the cluster. A block must not exit while another uses its memory.
__device__ __forceinline__ void cluster_sync() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

// One arrival at the barrier that block `rank` has at this block's address.
__device__ __forceinline__ void arrive_in_block(int rank, Mbarrier barrier) {
  asm volatile(
      "{.reg .b32 other; mapa.shared::cluster.u32 other, %0, %1;\n"
      "mbarrier.arrive.shared::cluster.b64 _, [other];}" ::"r"(barrier.address),
      "r"(rank)
      : "memory");
}

// What block `rank` has where this block has `own`, in shared memory.
template <class T>
__device__ __forceinline__ T &in_block(int rank, T &own) {
  T *other;
  asm("mapa.u64 %0, %1, %2;" : "=l"(other) : "l"(&own), "r"(rank));
  return *other;
}
#endif

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_DEVICE_PTX_CLUSTER_CUH
