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

// The halves of cluster_sync, for a barrier that orders no stores and so waits for none.
__device__ __forceinline__ void cluster_arrive_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}

__device__ __forceinline__ void cluster_wait() {
  asm volatile("barrier.cluster.wait.aligned;" ::: "memory");
}

// One arrival at the barrier that block `rank` has at this block's address.
__device__ __forceinline__ void arrive_in_block(int rank, Mbarrier barrier) {
  asm volatile(
      "{.reg .b32 other; mapa.shared::cluster.u32 other, %0, %1;\n"
      "mbarrier.arrive.shared::cluster.b64 _, [other];}" ::"r"(barrier.address),
      "r"(rank)
      : "memory");
}

// Writes to block `rank` at this block's address, and counts the 16 bytes on its barrier `done`.
// Unlike a store and an arrival, this needs no fence across the cluster.
__device__ __forceinline__ void store_in_block(int rank, uint32_t to, float4 value, Mbarrier done) {
  asm volatile(
      "{.reg .b32 to, done; mapa.shared::cluster.u32 to, %0, %2;\n"
      "mapa.shared::cluster.u32 done, %1, %2;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [to], {%3, %4, %5, %6}, "
      "[done];}" ::"r"(to),
      "r"(done.address), "r"(rank), "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w)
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
