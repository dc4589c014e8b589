// One element of a run-time size, in one access where it is aligned to that size.
#ifndef CPP_KERNELS_COMMON_DEVICE_ELEMENT_CUH
#define CPP_KERNELS_COMMON_DEVICE_ELEMENT_CUH

#include "cpp/kernels/common/math/element.h"

namespace nbk {

// Whether elements are whole bytes, and aligned to their size, which is then a power of two.
__host__ __device__ __forceinline__ bool is_natural(const void *data, int bits) {
  return bits >= 8 && (reinterpret_cast<uintptr_t>(data) & (bits / 8 - 1)) == 0;
}

__device__ __forceinline__ uint64_t read_element(const uint8_t *data, int64_t position, int bits) {
  if (!is_natural(data, bits) || bits == 8) return nbk_read_element(data, position, bits);
  if (bits == 16) return reinterpret_cast<const uint16_t *>(data)[position];
  if (bits == 32) return reinterpret_cast<const uint32_t *>(data)[position];
  return reinterpret_cast<const uint64_t *>(data)[position];
}

__device__ __forceinline__ void write_element(uint8_t *data, int64_t position, int bits,
                                              uint64_t code) {
  if (!is_natural(data, bits) || bits == 8) {
    nbk_write_bits(data, position * bits, bits, code);
  } else if (bits == 16) {
    reinterpret_cast<uint16_t *>(data)[position] = static_cast<uint16_t>(code);
  } else if (bits == 32) {
    reinterpret_cast<uint32_t *>(data)[position] = static_cast<uint32_t>(code);
  } else {
    reinterpret_cast<uint64_t *>(data)[position] = code;
  }
}

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_DEVICE_ELEMENT_CUH
