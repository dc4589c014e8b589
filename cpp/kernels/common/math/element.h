// Reads and writes one element of any size at any address, on the host or a GPU. It touches only
// the bytes that the element lies in. Positions count elements from `data`, and may be negative.
#ifndef CPP_KERNELS_COMMON_MATH_ELEMENT_H
#define CPP_KERNELS_COMMON_MATH_ELEMENT_H

#include <nibkern/types/format.h>

NBK_INLINE uint64_t nbk_read_element(const uint8_t *data, int64_t position, int32_t bits) {
  const int64_t bit = position * bits;
  const uint8_t *bytes = data + (bit >> 3);
  const int32_t shift = (int32_t)(bit & 7);
  uint64_t window = bytes[0];
  // Of the sizes that are not whole bytes, only six bits can straddle two.
  const int32_t end = bits == 6 ? shift + bits : bits;
  for (int32_t i = 1; i * 8 < end; ++i) window |= (uint64_t)bytes[i] << i * 8;
  return window >> shift & nbk_low_bits(bits);
}

// Writes `bits` bits, which with the offset into the first byte are at most 64, and keeps the rest
// of the first and last byte. On a GPU no other thread may write those bytes.
NBK_INLINE void nbk_write_bits(uint8_t *data, int64_t bit, int32_t bits, uint64_t value) {
  uint8_t *bytes = data + (bit >> 3);
  const int32_t shift = (int32_t)(bit & 7);
  for (int32_t i = 0; i * 8 < shift + bits; ++i) {
    const uint8_t mask = (uint8_t)(nbk_low_bits(bits) << shift >> i * 8);
    const uint8_t kept = mask == 0xFF ? 0 : bytes[i] & (uint8_t)~mask;
    bytes[i] = kept | (uint8_t)(value << shift >> i * 8);
  }
}

#endif  // CPP_KERNELS_COMMON_MATH_ELEMENT_H
