// Copies into shared memory that run in the background, and the barriers that they complete.
#ifndef CPP_KERNELS_COMMON_ASYNC_COPY_CUH
#define CPP_KERNELS_COMMON_ASYNC_COPY_CUH

#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/shared.cuh"
#include "cpp/tensor/runtime.h"

namespace nbk {

// Eight bytes of shared memory. A phase ends when its warps have arrived and its copies are done.
struct Barrier {
  uint32_t address;

  // For one thread, ahead of a __syncthreads.
  __device__ __forceinline__ void init(int warps) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(warps * kWarp)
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

// Orders this thread's accesses to shared memory before later bulk copies, which go through another
// proxy. A barrier alone does not: on an H100, reads just before an arrival can see the next copy.
__device__ __forceinline__ void fence_async_proxy() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// Rows in global memory, and where they go. `to`, `to_pitch` and `padded_bytes` are multiples
// of 16.
struct RowCopy {
  uint32_t to;
  int to_pitch;
  const uint8_t *from;
  int64_t from_pitch;
  int rows;
  int bytes;
  int padded_bytes;          // The rest is filled with zeros.
  bool is_swizzled = false;  // As the tiles of an nbk_tile_map are.
  bool is_read_once = false;

  __device__ __forceinline__ uint32_t place(int row, int at) const {
    return to + row * to_pitch + (is_swizzled ? at ^ row % 8 * 16 : at);
  }
};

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

#if __CUDA_ARCH__ >= 900
// Where bulk copies go. For sm_120, a copy to the cluster's window compiles to a call into the
// driver. PTX has the block's own from CUDA 12.8 on, and on sm_90 the two are the same code.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define NBK_OWN_SHARED "shared::cta"
#else
#define NBK_OWN_SHARED "shared::cluster"
#endif

// For one lane, ahead of bulk copies of that size in all.
__device__ __forceinline__ void expect_bytes(Barrier done, int bytes) {
  asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"(done.address), "r"(bytes)
               : "memory");
}

// For one lane. `to` is a multiple of 1024, and `map` is in the kernel's arguments. It is read
// once.
__device__ __forceinline__ void start_tile(uint32_t to, const nbk_tile_map *map, int row, int byte,
                                           Barrier done) {
  asm volatile("cp.async.bulk.tensor.2d." NBK_OWN_SHARED
               ".global.mbarrier::complete_tx::bytes.L2::cache_hint "
               "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
               "l"(map), "r"(byte), "r"(row), "r"(done.address), "l"(evict_first())
               : "memory");
}

__device__ __forceinline__ void start_bytes(uint32_t to, const void *from, int bytes,
                                            bool is_read_once, Barrier done) {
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
#endif

// 16 aligned bytes.
__device__ __forceinline__ void start_piece(uint32_t to, const void *from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(from) : "memory");
}

// A thread that started copies calls this before it exits.
__device__ __forceinline__ void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// For a whole warp, which then arrives at `done`. The source rows start at multiples of 16 bytes.
__device__ __forceinline__ void start_rows(const RowCopy &copy, Barrier done) {
#if __CUDA_ARCH__ >= 900
  if (copy.bytes == copy.padded_bytes && !copy.is_swizzled) {
    if (!is_elected()) return;
    expect_bytes(done, copy.rows * copy.bytes);
    uint32_t to = copy.to;
    const uint8_t *from = copy.from;
#pragma unroll 4
    for (int row = 0; row < copy.rows; ++row, to += copy.to_pitch, from += copy.from_pitch)
      start_bytes(to, from, copy.bytes, copy.is_read_once, done);
    return;
  }
#endif
  // Eight lanes take a row, or all of them a long one.
  const int lanes = copy.padded_bytes >= kWarp * 16 ? kWarp : 8;
  const int first_row = lanes == kWarp ? 0 : lane_index() / 8;
#pragma unroll 1
  for (int row = first_row; row < copy.rows; row += lanes == kWarp ? 1 : kWarp / 8) {
    const uint8_t *from = copy.from + row * copy.from_pitch;
    int at = (lane_index() & lanes - 1) * 16;
#pragma unroll 4
    for (; at + 16 <= copy.bytes; at += lanes * 16) start_piece(copy.place(row, at), from + at);
#pragma unroll 1
    for (; at < copy.padded_bytes; at += lanes * 16) shared<uint4>(copy.place(row, at)) = {};
  }
  // A copy of part of a piece still reads all 16 bytes, which may pass the end of the buffer.
  __syncwarp();
  const int at = (copy.bytes & -16) + lane_index() % 16;
#pragma unroll 4
  for (int row = lane_index() / 16; row < copy.rows && at < copy.bytes; row += 2)
    shared<uint8_t>(copy.place(row, at)) = copy.from[row * copy.from_pitch + at];
#if __CUDA_ARCH__ >= 900
  // Only tails and odd strides come this way, and synccheck refuses the arrival below on this card.
  finish_copies();
#else
  asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(done.address) : "memory");
#endif
}

// The same copy at once, for elements of one or two bytes with any stride and alignment. It is
// slow, so it stays out of line.
static __device__ __noinline__ void gather_rows(RowCopy copy, int element_bytes, int64_t stride) {
  const int pieces = copy.padded_bytes / 16;
#pragma unroll 1
  for (int piece = lane_index(); piece < copy.rows * pieces; piece += kWarp) {
    const int row = piece / pieces;
    const int at = piece % pieces * 16;
    const uint8_t *from = copy.from + row * copy.from_pitch + (at >> element_bytes / 2) * stride;
    uint32_t words[4] = {};
#pragma unroll
    for (int i = 0; i < 16; i += 2) {
      const uint8_t *second = element_bytes == 2 ? from + 1 : from + stride;
      if (at + i < copy.bytes) words[i / 4] |= uint32_t{*from} << i % 4 * 8;
      if (at + i + 1 < copy.bytes) words[i / 4] |= uint32_t{*second} << (i + 1) % 4 * 8;
      from += element_bytes == 2 ? stride : 2 * stride;
    }
    shared<uint4>(copy.place(row, at)) = {words[0], words[1], words[2], words[3]};
  }
}

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_ASYNC_COPY_CUH
