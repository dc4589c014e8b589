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
__device__ __forceinline__ Halves rotate(const nbk_rotation &rope, int64_t position, int column,
                                         const Halves &own, const Halves &partner) {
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

}  // namespace nbk::rope

#endif  // CPP_KERNELS_COMMON_DEVICE_ROPE_CUH
