// Copies rows of any length and alignment into shared memory: by TMA where it can, else by
// cp.async.
#ifndef CPP_KERNELS_COMMON_DEVICE_ROW_COPY_CUH
#define CPP_KERNELS_COMMON_DEVICE_ROW_COPY_CUH

#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/device/ptx/cp_async.cuh"
#include "cpp/kernels/common/device/ptx/tma.cuh"

namespace nbk {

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
  bool is_swizzled = false;  // As by a tensor map's 128-byte swizzle.
  bool is_read_once = false;

  __device__ __forceinline__ uint32_t place(int row, int at) const {
    return to + row * to_pitch + (is_swizzled ? at ^ row % 8 * 16 : at);
  }
};

// For a whole warp, which then arrives at `done`. The source rows start at multiples of 16 bytes.
__device__ __forceinline__ void copy_rows_async(const RowCopy &copy, Mbarrier done) {
#if __CUDA_ARCH__ >= 900
  if (copy.bytes == copy.padded_bytes && !copy.is_swizzled) {
    if (!is_elected()) return;
    expect_bytes(done, copy.rows * copy.bytes);
    uint32_t to = copy.to;
    const uint8_t *from = copy.from;
#pragma unroll 4
    for (int row = 0; row < copy.rows; ++row, to += copy.to_pitch, from += copy.from_pitch)
      tma_load_bulk(to, from, copy.bytes, copy.is_read_once, done);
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
    for (; at + 16 <= copy.bytes; at += lanes * 16) cp_async_16(copy.place(row, at), from + at);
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
  cp_async_wait_all();
#else
  cp_async_arrive(done);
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

#endif  // CPP_KERNELS_COMMON_DEVICE_ROW_COPY_CUH
