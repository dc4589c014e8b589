// cp.async: copies of 16 aligned bytes from global to shared memory, for each thread.
#ifndef CPP_KERNELS_COMMON_DEVICE_PTX_CP_ASYNC_CUH
#define CPP_KERNELS_COMMON_DEVICE_PTX_CP_ASYNC_CUH

#include "cpp/kernels/common/device/ptx/l2.cuh"
#include "cpp/kernels/common/device/ptx/mbarrier.cuh"

namespace nbk {

__device__ __forceinline__ void cp_async_16(uint32_t to, const void *from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

// A thread that started copies calls this before it exits.
__device__ __forceinline__ void cp_async_wait_all() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}

// These three write zeros, and read nothing, unless `is_read`.
#define NBK_COPY_OR_ZEROS(hint, policy)                                         \
  "{.reg .pred skips; setp.eq.b32 skips, %2, 0; cp.async.cg.shared.global" hint \
  " [%0], [%1], 16, skips" policy ";}"

__device__ __forceinline__ void cp_async_16(uint32_t to, const void *from, bool is_read) {
  asm volatile(NBK_COPY_OR_ZEROS("", "")::"r"(to), "l"(from), "r"(int{is_read}) : "memory");
}

__device__ __forceinline__ void cp_async_16_evict_first(uint32_t to, const void *from,
                                                        bool is_read) {
  asm volatile(NBK_COPY_OR_ZEROS(".L2::cache_hint", ", %3")::"r"(to), "l"(from), "r"(int{is_read}),
               "l"(evict_first())
               : "memory");
}

// Also takes the rest of the 128-byte line to L2.
__device__ __forceinline__ void cp_async_16_whole_line(uint32_t to, const void *from,
                                                       bool is_read) {
  asm volatile(NBK_COPY_OR_ZEROS(".L2::128B", "")::"r"(to), "l"(from), "r"(int{is_read})
               : "memory");
}
#undef NBK_COPY_OR_ZEROS

// Ends a group of this thread's copies.
__device__ __forceinline__ void cp_async_commit() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Until at most that many of its latest groups are unfinished.
template <int kPending>
__device__ __forceinline__ void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Holds the barrier's phase open until this thread's copies so far are done.
__device__ __forceinline__ void cp_async_arrive(Mbarrier done) {
  asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(done.address) : "memory");
}

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_DEVICE_PTX_CP_ASYNC_CUH
