// wgmma: the asynchronous tensor-core instruction of a warpgroup, four warps from a multiple of
// four. Only sm_90a has it, so include this only from files in a folder named sm90a.
#ifndef CPP_KERNELS_COMMON_DEVICE_PTX_WGMMA_CUH
#define CPP_KERNELS_COMMON_DEVICE_PTX_WGMMA_CUH

#include <nibkern/types/format.h>

namespace nbk {

constexpr int kWarpgroup = 128;  // Threads.

// Describes rows of 128 bytes in shared memory, with K along each, as a tensor map's 128-byte
// swizzle leaves them. They start at a multiple of 1024; add 32 bytes for each instruction along K.
__device__ __forceinline__ uint64_t wgmma_descriptor(uint32_t address) {
  constexpr uint64_t kSwizzle128 = uint64_t{1} << 62;
  constexpr uint64_t kEightRowsApart = uint64_t{1024 / 16} << 32;
  return kSwizzle128 | kEightRowsApart | (address & 0x3FFFF) >> 4;
}

// The same layout with N along each row and K down the rows, for a wgmma that transposes b. Each
// further 64 of N are `panel_bytes` on. Add 16 rows for each instruction along K.
__device__ __forceinline__ uint64_t wgmma_descriptor(uint32_t address, int panel_bytes) {
  return wgmma_descriptor(address) | static_cast<uint64_t>(panel_bytes / 16) << 16;
}

// Before the first wgmma, and after any other write to a register that the next one uses.
__device__ __forceinline__ void wgmma_fence() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

// Ends a group of wgmmas.
__device__ __forceinline__ void wgmma_commit() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Until at most kPending of the latest groups are unfinished.
template <int kPending>
__device__ __forceinline__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// The same, before `acc` is read. The compiler sees no link between the wait and the accumulators,
// and could move their use above it, so this takes them.
template <int kPending = 0, int kCount>
__device__ __forceinline__ void wgmma_wait_for(float (&acc)[kCount]) {
  wgmma_wait<kPending>();
#pragma unroll
  for (float &value : acc) asm volatile("" : "+f"(value)::"memory");
}

// For a whole warpgroup: gives up registers, or waits for some that another has given up.
template <int kRegisters>
__device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

#define NBK_ACC4(i) "+f"(acc[i]), "+f"(acc[(i) + 1]), "+f"(acc[(i) + 2]), "+f"(acc[(i) + 3])
#define NBK_ACC8(i) NBK_ACC4(i), NBK_ACC4((i) + 4)
#define NBK_ACC16(i) NBK_ACC8(i), NBK_ACC8((i) + 8)
#define NBK_ACC32(i) NBK_ACC16(i), NBK_ACC16((i) + 16)
#define NBK_ACC64(i) NBK_ACC32(i), NBK_ACC32((i) + 32)
#define NBK_ACC80(i) NBK_ACC64(i), NBK_ACC16((i) + 64)
#define NBK_LIST8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define NBK_LIST16 NBK_LIST8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define NBK_LIST32 \
  NBK_LIST16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define NBK_LIST64                                                                   \
  NBK_LIST32                                                                         \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define NBK_LIST80 \
  NBK_LIST64 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"

// X(N, accumulators of a thread, the numbers of the six operands after them, ...)
#define NBK_EACH_WIDTH(X, ...)                    \
  X(16, 8, 8, 9, 10, 11, 12, 13, __VA_ARGS__)     \
  X(32, 16, 16, 17, 18, 19, 20, 21, __VA_ARGS__)  \
  X(64, 32, 32, 33, 34, 35, 36, 37, __VA_ARGS__)  \
  X(128, 64, 64, 65, 66, 67, 68, 69, __VA_ARGS__) \
  X(160, 80, 80, 81, 82, 83, 84, 85, __VA_ARGS__)

#define NBK_WGMMA(flag, shape, type, count, operands)                                             \
  "{.reg .pred p; setp.ne.b32 p, %" #flag ", 0; wgmma.mma_async.sync.aligned." shape ".f32." type \
  "." type " {" NBK_LIST##count "}, " operands ";}"

#define NBK_FROM_REGISTERS(n, count, a0, a1, a2, a3, b0, flag, id, type, turn)                    \
  if constexpr (kCount == (count) && kFormat == (id) && kTransposesB == (turn)) {                 \
    asm volatile(NBK_WGMMA(flag, "m64n" #n "k16", type, count,                                    \
                           "{%" #a0 ", %" #a1 ", %" #a2 ", %" #a3 "}, %" #b0 ", p, 1, 1, " #turn) \
                 : NBK_ACC##count(0)                                                              \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(int{accumulates}));    \
  }

#define NBK_FROM_SHARED(n, count, a0, b0, flag, x, y, z, id, type, k, tail)                    \
  if constexpr (kCount == (count) && kFormat == (id)) {                                        \
    asm volatile(NBK_WGMMA(flag, "m64n" #n k, type, count, "%" #a0 ", %" #b0 ", p, 1, 1" tail) \
                 : NBK_ACC##count(0)                                                           \
                 : "l"(a), "l"(b), "r"(int{accumulates}));                                     \
  }

// Starts acc = a * b^T, plus acc if it `accumulates`, for a of 64 x 16 and b of 2 * kCount x 16, in
// f16 or bf16. A warp has 16 rows of a, and of acc, in the fragments of mma_m16n8k16: acc[4 * i] to
// acc[4 * i + 3] are for rows 8 * i to 8 * i + 7 of b. The bits are that instruction's too.
// With kTransposesB, shared memory holds b^T.
template <nbk_dtype kFormat, int kTransposesB = 0, int kCount>
__device__ __forceinline__ void wgmma(float (&acc)[kCount], const uint32_t (&a)[4], uint64_t b,
                                      bool accumulates) {
  static_assert(kCount == 8 || kCount == 16 || kCount == 32 || kCount == 64 || kCount == 80);
  NBK_EACH_WIDTH(NBK_FROM_REGISTERS, NBK_F16, "f16", 0)
  NBK_EACH_WIDTH(NBK_FROM_REGISTERS, NBK_BF16, "bf16", 0)
  NBK_EACH_WIDTH(NBK_FROM_REGISTERS, NBK_F16, "f16", 1)
  NBK_EACH_WIDTH(NBK_FROM_REGISTERS, NBK_BF16, "bf16", 1)
}

// The same with `a` in shared memory too. It also takes 32 columns of f8_e4m3, whose sums keep only
// about 13 bits.
template <nbk_dtype kFormat, int kCount>
__device__ __forceinline__ void wgmma(float (&acc)[kCount], uint64_t a, uint64_t b,
                                      bool accumulates) {
  static_assert(kCount == 8 || kCount == 16 || kCount == 32 || kCount == 64 || kCount == 80);
  NBK_EACH_WIDTH(NBK_FROM_SHARED, NBK_F16, "f16", "k16", ", 0, 0")
  NBK_EACH_WIDTH(NBK_FROM_SHARED, NBK_BF16, "bf16", "k16", ", 0, 0")
  NBK_EACH_WIDTH(NBK_FROM_SHARED, NBK_F8_E4M3, "e4m3", "k32", "")
}

#undef NBK_FROM_SHARED
#undef NBK_FROM_REGISTERS
#undef NBK_WGMMA
#undef NBK_EACH_WIDTH
#undef NBK_LIST80
#undef NBK_LIST64
#undef NBK_LIST32
#undef NBK_LIST16
#undef NBK_LIST8
#undef NBK_ACC80
#undef NBK_ACC64
#undef NBK_ACC32
#undef NBK_ACC16
#undef NBK_ACC8
#undef NBK_ACC4

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_DEVICE_PTX_WGMMA_CUH
