// wgmma: the asynchronous tensor-core instruction of a warpgroup, four warps from a multiple of
// four. Only sm_90a has it, so include this only from files in a folder named sm90a.
#ifndef CPP_KERNELS_COMMON_DEVICE_PTX_WGMMA_CUH
#define CPP_KERNELS_COMMON_DEVICE_PTX_WGMMA_CUH

#include <nibkern/types/format.h>

namespace nbk {

constexpr int kWarpgroup = 128;  // Threads.

// Describes rows of 128 bytes in shared memory, with K along each, as a tensor map's 128-byte
// swizzle leaves them. They start at a multiple of 1024; add 32 bytes for each 16 columns of K.
__device__ __forceinline__ uint64_t wgmma_descriptor(uint32_t address) {
  constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
  constexpr uint64_t kEightRowsApart = uint64_t{1024 / 16} << 32;
  return kSwizzle128 | kEightRowsApart | (address & 0x3FFFF) >> 4;
}

// Before the first wgmma, and after any other write to a register that the next one uses.
__device__ __forceinline__ void wgmma_fence() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

// Ends a group of wgmmas.
__device__ __forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Until at most kPending of the latest groups are unfinished. The compiler sees no link between
// this and the accumulators, and could move their use above it, so it takes those that are now
// ready.
template <int kPending, int kCount>
__device__ __forceinline__ void wgmma_wait(float (&acc)[kCount]) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
#pragma unroll
  for (float &value : acc) asm volatile("" : "+f"(value)::"memory");
}

#define NBK_ACC4(i) "+f"(acc[i]), "+f"(acc[(i) + 1]), "+f"(acc[(i) + 2]), "+f"(acc[(i) + 3])
#define NBK_ACC8(i) NBK_ACC4(i), NBK_ACC4((i) + 4)
#define NBK_LIST8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define NBK_WGMMA_OF(n, type, list, a_and_b, flag, ...)                                  \
  asm volatile("{.reg .pred p; setp.ne.b32 p, " flag                                     \
               ", 0;\n"                                                                  \
               "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" list \
               "}, " a_and_b ", p, 1, 1, 0;}"                                            \
               : __VA_ARGS__                                                             \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{accumulates}))
#define NBK_WGMMA(n, ...)                                                                   \
  if constexpr (kCount * 2 == (n) && kHalf == NBK_F16) NBK_WGMMA_OF(n, "f16", __VA_ARGS__); \
  if constexpr (kCount * 2 == (n) && kHalf == NBK_BF16) NBK_WGMMA_OF(n, "bf16", __VA_ARGS__)

// Starts acc = a * b^T, plus acc if it `accumulates`, for a of 64 x 16 and b of 2 * kCount x 16.
// A warp has 16 rows of a, and of acc, in the fragments of mma_m16n8k16: acc[4 * i] to
// acc[4 * i + 3] are for rows 8 * i to 8 * i + 7 of b. The bits are that instruction's too.
template <nbk_dtype kHalf, int kCount>
__device__ __forceinline__ void wgmma_m64k16(float (&acc)[kCount], const uint32_t (&a)[4],
                                             uint64_t b, bool accumulates) {
  static_assert(kCount == 8, "add a line for this width");
  NBK_WGMMA(16, NBK_LIST8, "{%8, %9, %10, %11}, %12", "%13", NBK_ACC8(0));
}

#undef NBK_WGMMA
#undef NBK_WGMMA_OF
#undef NBK_LIST8
#undef NBK_ACC8
#undef NBK_ACC4

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_DEVICE_PTX_WGMMA_CUH
