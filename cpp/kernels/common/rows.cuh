// Reads and writes a few neighbours in an nbk_rows of f32, f16 or bf16.
#ifndef CPP_KERNELS_COMMON_ROWS_CUH
#define CPP_KERNELS_COMMON_ROWS_CUH

#include <nibkern/types/words.h>

#include "cpp/kernels/common/element.cuh"
#include "cpp/kernels/common/packet.cuh"
#include "cpp/kernels/common/rows.h"

namespace nbk {

// Calls `action` with the format as a constant.
template <class Action>
__device__ __forceinline__ void with_float_format(nbk_dtype dtype, Action action) {
  if (dtype == NBK_BF16) return action(std::integral_constant<nbk_dtype, NBK_BF16>{});
  if (dtype == NBK_F16) return action(std::integral_constant<nbk_dtype, NBK_F16>{});
  action(std::integral_constant<nbk_dtype, NBK_F32>{});
}

// These two stay out of line, since they are rare and would be repeated for every element.
static __device__ __noinline__ float read_float(const uint8_t *address, nbk_dtype dtype) {
  float value;
  with_float_format(dtype, [&](auto id) {
    const auto code = static_cast<uint32_t>(read_element(address, 0, nbk_dtype_bits(id.value)));
    nbk_unpack(id.value, &value, &code, 1);
  });
  return value;
}

static __device__ __noinline__ void write_float(uint8_t *address, nbk_dtype dtype, float value,
                                                nbk_overflow overflow) {
  with_float_format(dtype, [&](auto id) {
    uint32_t code;
    nbk_pack(id.value, &code, &value, 1, overflow);
    write_element(address, 0, nbk_dtype_bits(id.value), code);
  });
}

// `column` is a multiple of kCount. Values at and past `count` become zero.
template <int kCount>
__device__ __forceinline__ void read_floats(const nbk_rows &rows, int64_t row, int column,
                                            int count, float (&values)[kCount]) {
  const uint8_t *address = nbk_address_in(&rows, row, column);
  if (rows.has_packets && count >= kCount) {
    return with_float_format(rows.dtype, [&](auto id) {
      Packet<nbk_dtype_bits(id.value), kCount> packet;
      packet.load(address);
      nbk_unpack(id.value, values, packet.words, kCount);
    });
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    values[i] = i < count ? read_float(address + i * rows.column_bytes, rows.dtype) : 0.0F;
}

template <int kCount>
__device__ __forceinline__ void write_floats(const nbk_rows &rows, int64_t row, int column,
                                             int count, const float (&values)[kCount],
                                             nbk_overflow overflow) {
  uint8_t *address = nbk_address_in(&rows, row, column);
  if (rows.has_packets && count >= kCount) {
    return with_float_format(rows.dtype, [&](auto id) {
      Packet<nbk_dtype_bits(id.value), kCount> packet;
      nbk_pack(id.value, packet.words, values, kCount, overflow);
      packet.store(address);
    });
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (i < count) write_float(address + i * rows.column_bytes, rows.dtype, values[i], overflow);
  }
}

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_ROWS_CUH
