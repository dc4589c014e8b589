// A few elements in registers, packed as in memory, and the widest accesses that move them.
// Accesses carry no cache hints: on an H100, streaming ones cost up to 3% in one-pass kernels.
#ifndef CPP_KERNELS_COMMON_DEVICE_PACKET_CUH
#define CPP_KERNELS_COMMON_DEVICE_PACKET_CUH

#include <cstdint>
#include <type_traits>

namespace nbk {

constexpr int kWidestAccess = 16;

// The type that one instruction moves.
template <int kBytes>
using Access = std::conditional_t<
    kBytes == 1, uint8_t,
    std::conditional_t<kBytes == 2, uint16_t,
                       std::conditional_t<kBytes == 4, uint32_t,
                                          std::conditional_t<kBytes == 8, uint64_t, uint4>>>>;

template <int kBits, int kCount>
struct Packet {
  static_assert(kBits * kCount % 8 == 0, "a packet is whole bytes");
  static constexpr int kBytes = kBits * kCount / 8;
  // The largest power of two that divides the packet, up to the widest access.
  static constexpr int kAlignment = kBytes % kWidestAccess == 0 ? kWidestAccess : kBytes & -kBytes;
  using Code = std::conditional_t<kBits == 64, uint64_t, uint32_t>;

  uint32_t words[(kBytes + 3) / 4] = {};

  __device__ static bool is_aligned(const void *address) {
    return reinterpret_cast<uintptr_t>(address) % kAlignment == 0;
  }

  __device__ __forceinline__ void load(const void *aligned) {
#pragma unroll
    for (int i = 0; i < kBytes / kAlignment; ++i) {
      const auto piece = static_cast<const Access<kAlignment> *>(aligned)[i];
      if constexpr (kAlignment >= 4) {
        __builtin_memcpy(&words[i * kAlignment / 4], &piece, kAlignment);
      } else {
        words[i * kAlignment / 4] |= uint32_t{piece} << i * kAlignment % 4 * 8;
      }
    }
  }

  // To global memory. Left to itself, the compiler sometimes splits a wide store into words.
  __device__ __forceinline__ void store(void *aligned) const {
#pragma unroll
    for (int i = 0; i < kBytes / kAlignment; ++i) {
      auto *to = static_cast<Access<kAlignment> *>(aligned) + i;
      const uint32_t *from = &words[i * kAlignment / 4];
      if constexpr (kAlignment == 16) {
        asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(from[0]),
                     "r"(from[1]), "r"(from[2]), "r"(from[3])
                     : "memory");
      } else if constexpr (kAlignment == 8) {
        asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(to), "r"(from[0]), "r"(from[1])
                     : "memory");
      } else {
        *to = static_cast<Access<kAlignment>>(*from >> i * kAlignment % 4 * 8);
      }
    }
  }

  // `i` must be a constant after unrolling, or the words leave the registers.
  __device__ __forceinline__ Code get(int i) const {
    const int word = i * kBits / 32;
    const int shift = i * kBits % 32;
    uint64_t window = words[word];
    if (shift + kBits > 32) window |= uint64_t{words[word + 1]} << 32;
    return static_cast<Code>(window >> shift & UINT64_MAX >> (64 - kBits));
  }

  // Element `i` must still be zero.
  __device__ __forceinline__ void set(int i, Code code) {
    const int word = i * kBits / 32;
    const int shift = i * kBits % 32;
    const uint64_t window = uint64_t{code} << shift;
    words[word] |= static_cast<uint32_t>(window);
    if (shift + kBits > 32) words[word + 1] |= static_cast<uint32_t>(window >> 32);
  }
};

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_DEVICE_PACKET_CUH
