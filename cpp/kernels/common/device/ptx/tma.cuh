// The Tensor Memory Accelerator (TMA) of sm_90 and later: bulk copies into shared memory, which one
// lane starts and which complete on an mbarrier.
#ifndef CPP_KERNELS_COMMON_DEVICE_PTX_TMA_CUH
#define CPP_KERNELS_COMMON_DEVICE_PTX_TMA_CUH

#include "cpp/kernels/common/device/ptx/l2.cuh"
#include "cpp/kernels/common/device/ptx/mbarrier.cuh"
#include "cpp/tensor/runtime.h"

namespace nbk {

// Orders this thread's accesses to shared memory before later bulk copies, which go through another
// proxy. A barrier alone does not: on an H100, reads just before an arrival can see the next copy.
__device__ __forceinline__ void fence_async_proxy() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

#if __CUDA_ARCH__ >= 900 || !defined(__CUDA_ARCH__)
// Where bulk copies go. For sm_120, a copy to the cluster's window compiles to a call into the
// driver. PTX has the block's own from CUDA 12.8 on, and on sm_90 the two are the same code.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define NBK_OWN_SHARED "shared::cta"
#else
#define NBK_OWN_SHARED "shared::cluster"
#endif

// For one lane, ahead of bulk copies of that size in all.
__device__ __forceinline__ void expect_bytes(Mbarrier done, int bytes) {
  asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(done.address), "r"(bytes)
               : "memory");
}

// For one lane: the box of a tensor map at these coordinates, innermost first. `map` is in the
// kernel's __grid_constant__ arguments. `to` is a multiple of 128, or of 1024 with a swizzle.
#define NBK_TENSOR_COPY(rank) \
  "cp.async.bulk.tensor." rank "." NBK_OWN_SHARED ".global.mbarrier::complete_tx::bytes"

__device__ __forceinline__ void tma_load(uint32_t to, const nbk_tensor_map *map, int x, int y,
                                         Mbarrier done) {
  asm volatile(NBK_TENSOR_COPY("2d") " [%0], [%1, {%2, %3}], [%4];" ::"r"(to), "l"(map), "r"(x),
               "r"(y), "r"(done.address)
               : "memory");
}

__device__ __forceinline__ void tma_load(uint32_t to, const nbk_tensor_map *map, int x, int y,
                                         int z, Mbarrier done) {
  asm volatile(NBK_TENSOR_COPY("3d") " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to), "l"(map), "r"(x),
               "r"(y), "r"(z), "r"(done.address)
               : "memory");
}

__device__ __forceinline__ void tma_load(uint32_t to, const nbk_tensor_map *map, int4 at,
                                         Mbarrier done) {
  asm volatile(NBK_TENSOR_COPY("4d") " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(to), "l"(map),
               "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(done.address)
               : "memory");
}

// The same for what is read once.
__device__ __forceinline__ void tma_load_once(uint32_t to, const nbk_tensor_map *map, int x, int y,
                                              Mbarrier done) {
  asm volatile(NBK_TENSOR_COPY("2d") ".L2::cache_hint [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
               "l"(map), "r"(x), "r"(y), "r"(done.address), "l"(evict_first())
               : "memory");
}

__device__ __forceinline__ void tma_load_once(uint32_t to, const nbk_tensor_map *map, int4 at,
                                              Mbarrier done) {
  asm volatile(
      NBK_TENSOR_COPY("4d") ".L2::cache_hint [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(to),
      "l"(map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(done.address), "l"(evict_first())
      : "memory");
}
#undef NBK_TENSOR_COPY

// For one lane: contiguous bytes, with no map. Both addresses and the size are multiples of 16.
__device__ __forceinline__ void tma_load_bulk(uint32_t to, const void *from, int bytes,
                                              bool is_read_once, Mbarrier done) {
#define NBK_BULK "cp.async.bulk." NBK_OWN_SHARED ".global.mbarrier::complete_tx::bytes"
  if (is_read_once) {
    asm volatile(NBK_BULK ".L2::cache_hint [%0], [%1], %2, [%3], %4;" ::"r"(to), "l"(from),
                 "r"(bytes), "r"(done.address), "l"(evict_first())
                 : "memory");
  } else {
    asm volatile(NBK_BULK " [%0], [%1], %2, [%3];" ::"r"(to), "l"(from), "r"(bytes),
                 "r"(done.address)
                 : "memory");
  }
#undef NBK_BULK
}
#undef NBK_OWN_SHARED

// These write the same place, and complete the same barrier, in both blocks of a cluster of two.
// They are quick only on sm_90a.
#define NBK_TO_PAIR ".shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
constexpr uint16_t kBothBlocks = 3;

__device__ __forceinline__ void tma_multicast(uint32_t to, const nbk_tensor_map *map, int x, int y,
                                              Mbarrier done) {
  asm volatile("cp.async.bulk.tensor.2d" NBK_TO_PAIR "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
               "l"(map), "r"(x), "r"(y), "r"(done.address), "h"(kBothBlocks)
               : "memory");
}

__device__ __forceinline__ void tma_multicast(uint32_t to, const nbk_tensor_map *map, int x, int y,
                                              int z, Mbarrier done) {
  asm volatile("cp.async.bulk.tensor.3d" NBK_TO_PAIR
               "[%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
               "l"(map), "r"(x), "r"(y), "r"(z), "r"(done.address), "h"(kBothBlocks)
               : "memory");
}

__device__ __forceinline__ void tma_multicast_bulk(uint32_t to, const void *from, int bytes,
                                                   Mbarrier done) {
  asm volatile("cp.async.bulk" NBK_TO_PAIR "[%0], [%1], %2, [%3], %4;" ::"r"(to), "l"(from),
               "r"(bytes), "r"(done.address), "h"(kBothBlocks)
               : "memory");
}
#undef NBK_TO_PAIR
#endif

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_DEVICE_PTX_TMA_CUH
