// Reads and writes a few neighbours in an nbk_rows of f32, f16 or bf16.
#ifndef CPP_KERNELS_COMMON_DEVICE_ROWS_CUH
#define CPP_KERNELS_COMMON_DEVICE_ROWS_CUH

#include <nibkern/types/words.h>

#include "cpp/kernels/common/device/element.cuh"
#include "cpp/kernels/common/device/packet.cuh"
#include "cpp/kernels/common/host/rows.h"

namespace nbk {

// Calls `action` with the format as a constant.
template <class Action>
__device__ __forceinline__ void with_float_format(nbk_dtype dtype, Action action) {
  if (dtype == NBK_BF16) return action(std::integral_constant<nbk_dtype, NBK_BF16>{});
  if (dtype == NBK_F16) return action(std::integral_constant<nbk_dtype, NBK_F16>{});
  action(std::integral_constant<nbk_dtype, NBK_F32>{});
}

template <int kCount>
struct Floats {
  float of[kCount];
};

template <int kCount>
__device__ __forceinline__ Floats<kCount> read_packet(const void *aligned, nbk_dtype dtype) {
  Floats<kCount> values;
  with_float_format(dtype, [&](auto id) {
    Packet<nbk_dtype_bits(id.value), kCount> packet;
    packet.load(aligned);
    nbk_unpack(id.value, values.of, packet.words, kCount);
  });
  return values;
}

__device__ __forceinline__ float read_float(const uint8_t *address, nbk_dtype dtype) {
  const auto code = static_cast<uint32_t>(read_element(address, 0, dtype == NBK_F32 ? 32 : 16));
  float value;
  with_float_format(dtype, [&](auto id) { nbk_unpack(id.value, &value, &code, 1); });
  return value;
}

// These two stay out of line: code that runs once goes at the speed of instruction fetch, and a
// jump over a rare case costs as much as the usual one.
template <int kCount>
__device__ __noinline__ Floats<kCount> read_apart(const uint8_t *address, int64_t stride,
                                                  nbk_dtype dtype, int count) {
  Floats<kCount> values;
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    values.of[i] = i < count ? read_float(address + i * stride, dtype) : 0;
  return values;
}

template <int kCount>
__device__ __noinline__ void write_apart(uint8_t *address, int64_t stride, nbk_dtype dtype,
                                         int count, Floats<kCount> values, nbk_overflow overflow) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    uint32_t code;
    with_float_format(dtype,
                      [&](auto id) { nbk_pack(id.value, &code, &values.of[i], 1, overflow); });
    if (i < count) write_element(address + i * stride, 0, dtype == NBK_F32 ? 32 : 16, code);
  }
}

// `address` is that of a column that is a multiple of kCount. Values from `count` on are zero.
template <int kCount>
__device__ __forceinline__ Floats<kCount> read_floats(const nbk_rows &rows, const uint8_t *address,
                                                      int count) {
  if (__builtin_expect(rows.has_packets && count >= kCount, 1))
    return read_packet<kCount>(address, rows.dtype);
  return read_apart<kCount>(address, rows.column_bytes, rows.dtype, count);
}

template <int kCount>
__device__ __forceinline__ void write_floats(const nbk_rows &rows, uint8_t *address, int count,
                                             const Floats<kCount> &values, nbk_overflow overflow) {
  if (__builtin_expect(!rows.has_packets || count < kCount, 0))
    return write_apart(address, rows.column_bytes, rows.dtype, count, values, overflow);
  with_float_format(rows.dtype, [&](auto id) {
    Packet<nbk_dtype_bits(id.value), kCount> packet;
    nbk_pack(id.value, packet.words, values.of, kCount, overflow);
    packet.store(address);
  });
}

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_DEVICE_ROWS_CUH
