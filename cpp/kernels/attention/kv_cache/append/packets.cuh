// What the append's kernels for aligned 16-bit heads share.
#ifndef CPP_KERNELS_ATTENTION_KV_CACHE_APPEND_PACKETS_CUH
#define CPP_KERNELS_ATTENTION_KV_CACHE_APPEND_PACKETS_CUH

#include "cpp/kernels/attention/kv_cache/append/cuda.cuh"
#include "cpp/kernels/attention/kv_cache/append/normed_head.cuh"
#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/common/device/rope.cuh"
#include "cpp/kernels/common/device/scaling.cuh"

namespace nbk::append {

using rope::Halves;
using rope::kPacket;
using rope::rotate;

// NaN in f16 and in bf16.
__device__ __forceinline__ Halves poison() {
  Halves packet;
#pragma unroll
  for (uint32_t &word : packet.words) word = 0x7FFF7FFF;
  return packet;
}

constexpr int kOwned = 2;
constexpr int kQueries = NBK_SIDES;
constexpr int kTails = kQueries + 1;

// The threads of K, V, Q or K's tails.
struct Section {
  Divisor team;
  Divisor groups;
  Divisor heads;
  uint32_t first_block;
};

struct Params {
  Section sections[kTails + 1];
  Divisor page_size;
  nbk_append_plan plan;
};

struct Seat {
  uint32_t member;
  uint32_t group;
  uint32_t head;
  uint32_t token;
};

__device__ __forceinline__ Seat find_seat(const Section &section) {
  uint32_t index = (blockIdx.x - section.first_block) * kThreads + threadIdx.x;
  const uint32_t member = section.team.split(index);
  const uint32_t group = section.groups.split(index);
  const uint32_t head = section.heads.split(index);
  return {member, group, head, index};
}

__device__ __forceinline__ int lanes_of_head(const Section &section) {
  return static_cast<int>(section.team.value()) * static_cast<int>(section.groups.value());
}

__device__ __forceinline__ uint16_t *head_of(const nbk_strided &array, Seat seat) {
  return reinterpret_cast<uint16_t *>(array.part.data) +
         nbk_row_start(&array, 0, seat.token, seat.head);
}

__device__ __forceinline__ void prefetch_index(const nbk_strided &array, uint32_t token) {
  prefetch(array.part.data +
           (array.part.start + token * array.part.step) * (array.part.format.bits >> 3));
}

// Calls run(is_live, find_token) as warm_icache_and_run does. The token is looked up only once. A
// run that warms the i-cache reads that and the angles, and nothing else.
template <bool kWarmsIcache, class Run>
__device__ __forceinline__ void with_token(const Params &params, Seat seat, int axes, Run run) {
  nbk_token token = {0, -1, {{NBK_NO_POSITION}}};
  constexpr bool kHasTwoPasses = kWarmsIcache && kCanOverlap;
  warm_icache_and_run<kHasTwoPasses>(wait_for_earlier_kernels, [&](bool is_live) {
    run(is_live, [&] {
      if (is_live != kHasTwoPasses && seat.token < params.plan.tokens)
        token = nbk_find_token(&params.plan, seat.token, axes);
      return token;
    });
  });
}

// A thread's packets are each other's partners where pairs are split, so q_out may be q.
template <nbk_dtype kPlain, bool kWarmsIcache, bool kHasOffset, bool kNorms,
          bool kIsMultimodal = false>
__device__ __forceinline__ void rotate_queries(const Params &params) {
  const nbk_rotation &rope = params.plan.rope;
  const Seat seat = find_seat(params.sections[kQueries]);
  const int pairs = static_cast<int>(rope.pairs);
  const int first_pair = static_cast<int>(seat.member) * kPacket;
  const bool is_split = !rope.interleaves && first_pair < pairs;
  const int first = is_split ? first_pair : 2 * first_pair;
  const int second = first + (is_split ? pairs : kPacket);
  // Under a norm, lanes with no token or past the head's end stay, for the shuffles.
  const bool has_first = !kNorms || (seat.token < params.plan.tokens && first < rope.q_size);
  const bool has_second = has_first && second < rope.q_size;
  const bool is_normed = kNorms && params.plan.q_norm.size > 0;
  const NormedHead<kPlain> blank(params.plan.q_norm, lanes_of_head(params.sections[kQueries]));
  if (is_normed) blank.prefetch_weights();
  const auto place = [&](int index) {
    return kHasOffset ? static_cast<int>(rope.q_offset + nbk_query_column(&rope, index)) : index;
  };
  with_token<kWarmsIcache>(
      params, seat, kIsMultimodal ? NBK_ROPE_AXES : 1, [&](bool is_live, auto find_token) {
        if (!kNorms && seat.token >= params.plan.tokens) return;
        Halves x;
        Halves y;
        NormedHead<kPlain> head = blank;
        if (is_normed) {
          if (is_live && seat.token < params.plan.tokens) head.load(head_of(rope.q, seat));
        } else {
          if (is_live && has_first) x.load(head_of(rope.q, seat) + place(first));
          if (is_live && has_second) y.load(head_of(rope.q, seat) + place(second));
        }
        const nbk_position position = find_token().position;
        if (is_normed) {
          head.normalise();
          x = head.packet_at(place(first), has_first);
          y = head.packet_at(place(second), has_second);
        }
        if (position.of[0] >= 0 && first_pair < pairs) {
          const Halves turned = rotate<kPlain, kIsMultimodal>(rope, position, first, x, y);
          y = rotate<kPlain, kIsMultimodal>(rope, position, second, y, x);
          x = turned;
        }
        if (position.of[0] == NBK_POISONED_POSITION) x = y = poison();
        if (is_live && has_first) x.store(head_of(rope.q_out, seat) + place(first));
        if (is_live && has_second) y.store(head_of(rope.q_out, seat) + place(second));
      });
}

__device__ __forceinline__ void to_levels(const nbk_quantized_layout &layout, nbk_group group,
                                          float amax, float (&values)[kPacket]) {
  if (can_divide_quickly(group.scale, amax)) {
    const float reciprocal = 1 / group.scale;
#pragma unroll
    for (float &value : values)
      value = divide(value, group.scale, reciprocal) - (0.0F - group.zero_point);
  } else {
#pragma unroll
    for (float &value : values) value = nbk_level_for(&layout, group, value);
  }
}

template <nbk_dtype kCodes>
__device__ __forceinline__ void store_as(uint8_t *data, int64_t position,
                                         const float (&levels)[kPacket], bool writes) {
  constexpr int kBits = nbk_dtype_bits(kCodes);
  Packet<kBits, kPacket> codes;
  nbk_pack(kCodes, codes.words, levels, kPacket,
           kBits < 16 ? NBK_OVERFLOW_SATURATE : NBK_OVERFLOW_NONFINITE);
  if (writes) codes.store(data + (position * kBits >> 3));
}

__device__ __forceinline__ void store(nbk_dtype dtype, uint8_t *data, int64_t position,
                                      const float (&levels)[kPacket], bool writes) {
#define NBK_CASE(id) \
  if (dtype == (id)) return store_as<id>(data, position, levels, writes);
  NBK_CACHE_FORMATS(NBK_CASE)
#undef NBK_CASE
}

// What one thread has of K or V.
struct Share {
  Seat seat;
  int team;
  int columns[kOwned];
  int end;  // Of its group, or 0 if it has no token. Even then it helps its team.
  const uint16_t *in;
};

// A thread's packets of K or V before RoPE, and their partners in it.
template <nbk_dtype kPlain>
struct Inputs {
  Halves packets[kOwned];
  Halves partners[kOwned];
  NormedHead<kPlain> head;

  // No load waits for the slot, so that a lone token costs one trip to memory. `partner_of` gives
  // the column of a packet's partner, or -1 if it needs none.
  template <class PartnerOf>
  __device__ __forceinline__ void load(const Share &share, bool is_normed, bool is_live,
                                       PartnerOf partner_of) {
    if (is_normed && is_live && share.end > 0) head.load(share.in);
#pragma unroll
    for (int i = 0; i < kOwned; ++i) {
      const int column = share.columns[i];
      if (is_normed || !is_live) continue;
      if (column < share.end) packets[i].load(share.in + column);
      if (partner_of(column) >= 0) partners[i].load(share.in + partner_of(column));
    }
  }

  // The whole warp calls this.
  template <class PartnerOf>
  __device__ __forceinline__ void normalise(const Share &share, PartnerOf partner_of) {
    head.normalise();
#pragma unroll
    for (int i = 0; i < kOwned; ++i) {
      const int column = share.columns[i];
      packets[i] = head.packet_at(column, column < share.end);
      partners[i] = head.packet_at(partner_of(column), partner_of(column) >= 0);
    }
  }
};

// The kernel for a Hadamard rotation, a tail, a RoPE offset, multimodal positions, or a norm
// without RoPE. Each level can do all that the one before can.
enum Level { kWithoutNorms, kWithNorms, kWithSections, kLevels };
Kernel<Params> extended_kernel(bool is_bf16, int level, bool warms_icache);

}  // namespace nbk::append

#endif  // CPP_KERNELS_ATTENTION_KV_CACHE_APPEND_PACKETS_CUH
