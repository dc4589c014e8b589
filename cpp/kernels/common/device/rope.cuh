// RoPE on packets of eight 16-bit elements. The rotary size is a multiple of 16.
#ifndef CPP_KERNELS_COMMON_DEVICE_ROPE_CUH
#define CPP_KERNELS_COMMON_DEVICE_ROPE_CUH

#include "cpp/kernels/common/device/packet.cuh"
#include "cpp/kernels/common/math/rope.h"

namespace nbk::rope {

constexpr int kPacket = 8;
using Halves = Packet<16, kPacket>;

// The table is f32 or kPlain.
template <nbk_dtype kPlain, int kCount>
__device__ __forceinline__ void load_angles(const nbk_strided &table, int64_t position, int pair,
                                            float (&values)[kCount]) {
  const int64_t at = nbk_row_start(&table, 0, 0, position) + pair;
  if (table.part.format.dtype == NBK_F32) {
    Packet<32, kCount> packet;
    packet.load(table.part.data + at * 4);
    nbk_unpack(NBK_F32, values, packet.words, kCount);
  } else {
    Packet<16, kCount> packet;
    packet.load(table.part.data + at * 2);
    nbk_unpack(kPlain, values, packet.words, kCount);
  }
}

// `own` starts at `column`, inside the rotary size. Interleaved pairs need no `partner`.
template <nbk_dtype kPlain>
__device__ __forceinline__ Halves rotate_by_row(const nbk_rotation &rope, int64_t position,
                                                int column, const Halves &own,
                                                const Halves &partner) {
  float values[kPacket];
  float turned[kPacket];
  nbk_unpack(kPlain, values, own.words, kPacket);
  if (rope.interleaves) {
    float cosines[kPacket / 2];
    float sines[kPacket / 2];
    load_angles<kPlain>(rope.cos, position, column / 2, cosines);
    load_angles<kPlain>(rope.sin, position, column / 2, sines);
#pragma unroll
    for (int i = 0; i < kPacket; ++i)
      turned[i] =
          nbk_rope_rotate(values[i], values[i ^ 1], cosines[i / 2], sines[i / 2], i % 2 == 0);
  } else {
    const int pairs = static_cast<int>(rope.pairs);
    const bool is_first = column < pairs;
    float others[kPacket];
    float cosines[kPacket];
    float sines[kPacket];
    nbk_unpack(kPlain, others, partner.words, kPacket);
    load_angles<kPlain>(rope.cos, position, is_first ? column : column - pairs, cosines);
    load_angles<kPlain>(rope.sin, position, is_first ? column : column - pairs, sines);
#pragma unroll
    for (int i = 0; i < kPacket; ++i)
      turned[i] = nbk_rope_rotate(values[i], others[i], cosines[i], sines[i], is_first);
  }
  Halves result;
  nbk_pack(kPlain, result.words, turned, kPacket, NBK_OVERFLOW_NONFINITE);
  return result;
}

// Each pair takes its angle from the row of its own axis. Out of line, for the size of its callers.
template <nbk_dtype kPlain>
__device__ __noinline__ Halves rotate_by_axes(const nbk_rotation &rope, nbk_position position,
                                              int column, Halves own, Halves partner) {
  const int pairs = static_cast<int>(rope.pairs);
  const bool interleaves = rope.interleaves;
  const bool is_f32 = rope.cos.part.format.dtype == NBK_F32;
  const auto load = [&](const nbk_strided &table, int64_t row, int pair) -> uint32_t {
    const int64_t at = nbk_row_start(&table, 0, 0, row) + pair;
    return is_f32 ? reinterpret_cast<const uint32_t *>(table.part.data)[at]
                  : reinterpret_cast<const uint16_t *>(table.part.data)[at];
  };
  uint32_t codes[kPacket][2];
#pragma unroll
  for (int i = 0; i < kPacket; ++i) {
    const int pair = interleaves ? (column + i) / 2 : column + i - (column < pairs ? 0 : pairs);
    const int64_t row = nbk_row_of_pair(&rope, position, pair);
    codes[i][0] = load(rope.cos, row, pair);
    codes[i][1] = load(rope.sin, row, pair);
  }
  float values[kPacket];
  float others[kPacket];
  float turned[kPacket];
  nbk_unpack(kPlain, values, own.words, kPacket);
  nbk_unpack(kPlain, others, partner.words, kPacket);
#pragma unroll
  for (int i = 0; i < kPacket; ++i) {
    float angles[2];
    nbk_unpack(NBK_F32, angles, codes[i], 2);
    if (!is_f32) nbk_decode_pair(nbk_format_of(kPlain), codes[i][0] | codes[i][1] << 16, angles);
    turned[i] = nbk_rope_rotate(values[i], interleaves ? values[i ^ 1] : others[i], angles[0],
                                angles[1], interleaves ? i % 2 == 0 : column < pairs);
  }
  Halves result;
  nbk_pack(kPlain, result.words, turned, kPacket, NBK_OVERFLOW_NONFINITE);
  return result;
}

// A token of text has one position on all axes, and so whole packets of angles.
template <nbk_dtype kPlain, bool kIsMultimodal = false>
__device__ __forceinline__ Halves rotate(const nbk_rotation &rope, const nbk_position &position,
                                         int column, const Halves &own, const Halves &partner) {
  if (kIsMultimodal && (position.of[0] != position.of[1] || position.of[0] != position.of[2]))
    return rotate_by_axes<kPlain>(rope, position, column, own, partner);
  return rotate_by_row<kPlain>(rope, position.of[0], column, own, partner);
}

}  // namespace nbk::rope

#endif  // CPP_KERNELS_COMMON_DEVICE_ROPE_CUH
