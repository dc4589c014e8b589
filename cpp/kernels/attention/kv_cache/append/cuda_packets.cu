// The append for aligned 16-bit heads. A block works on K, V or Q alone, so formats are uniform in
// it. A thread keeps two packets in registers while its team, which holds a group, finds the scale.
#include "cpp/kernels/attention/kv_cache/append/cuda.cuh"
#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/common/device/rope.cuh"
#include "cpp/kernels/common/device/scaling.cuh"

namespace nbk::append {
namespace {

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

// The threads of K, V or Q.
struct Section {
  Divisor team;
  Divisor groups;
  Divisor heads;
  uint32_t first_block;
};

struct Params {
  Section sections[kQueries + 1];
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
template <bool kRope, bool kWarmsIcache, class Run>
__device__ __forceinline__ void with_token(const Params &params, Seat seat, Run run) {
  nbk_token token = {0, -1, NBK_NO_POSITION};
  constexpr bool kHasTwoPasses = kWarmsIcache && kCanOverlap;
  warm_icache_and_run<kHasTwoPasses>(wait_for_earlier_kernels, [&](bool is_live) {
    run(is_live, [&] {
      if (is_live != kHasTwoPasses && seat.token < params.plan.tokens)
        token = nbk_find_token(&params.plan, seat.token, kRope);
      return token;
    });
  });
}

// A thread's packets are each other's partners where pairs are split, so q_out may be q.
template <nbk_dtype kPlain, bool kWarmsIcache>
__device__ __forceinline__ void rotate_queries(const Params &params) {
  const nbk_rotation &rope = params.plan.rope;
  const Seat seat = find_seat(params.sections[kQueries]);
  const int pairs = static_cast<int>(rope.pairs);
  const int first_pair = static_cast<int>(seat.member) * kPacket;
  const bool is_split = !rope.interleaves && first_pair < pairs;
  const int first = is_split ? first_pair : 2 * first_pair;
  const int second = first + (is_split ? pairs : kPacket);
  const bool has_second = second < params.plan.sides[NBK_SIDE_K].cache.head_size;
  with_token<true, kWarmsIcache>(params, seat, [&](bool is_live, auto find_token) {
    if (seat.token >= params.plan.tokens) return;
    Halves x;
    Halves y;
    if (is_live) x.load(head_of(rope.q, seat) + first);
    if (is_live && has_second) y.load(head_of(rope.q, seat) + second);
    const int64_t position = find_token().position;
    if (position >= 0 && first_pair < pairs) {
      const Halves turned = rotate<kPlain>(rope, position, first, x, y);
      y = rotate<kPlain>(rope, position, second, y, x);
      x = turned;
    }
    if (position == NBK_POISONED_POSITION) x = y = poison();
    if (is_live) x.store(head_of(rope.q_out, seat) + first);
    if (is_live && has_second) y.store(head_of(rope.q_out, seat) + second);
  });
}

template <nbk_dtype kPlain>
__device__ __forceinline__ nbk_range find_range(const nbk_cache_layout &cache, int team,
                                                const Halves (&packets)[kOwned]) {
  if (!cache.is_per_token) return {0, own_amax<kPlain>(packets)};
  if (!cache.zero_points.part.data) return {0, team_highest(own_amax<kPlain>(packets), team)};
  nbk_range range = {0, 0};
#pragma unroll
  for (const Halves &packet : packets) {
    float values[kPacket];
    nbk_unpack(kPlain, values, packet.words, kPacket);
#pragma unroll
    for (const float value : values) range = nbk_include(range, value);
  }
  return team_range(range, team);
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

template <nbk_dtype kPlain>
__device__ __forceinline__ void store_packets(const Params &params, const nbk_append_side &side,
                                              const Share &share, const Halves (&packets)[kOwned],
                                              nbk_group group, int64_t slot, bool is_live) {
  const nbk_cache_layout &cache = side.cache;
  const nbk_range range = find_range<kPlain>(cache, share.team, packets);
  if (slot < 0) return;
  nbk_cache_row row = {slot, 0, share.seat.head};
  row.token = params.page_size.split(row.page);
  nbk_quantizer rules;
  nbk_describe_rules(&side, &rules);
  if (cache.is_per_token) {
    group = nbk_choose_cache_group(&rules, &cache, row, share.seat.group, range,
                                   is_live && share.seat.member == 0);
  }
  const int64_t out = nbk_cache_position(&cache.data, row, 0);
#pragma unroll
  for (int i = 0; i < kOwned; ++i) {
    float values[kPacket];
    nbk_unpack(kPlain, values, packets[i].words, kPacket);
    if (nbk_cache_is_quantized(&cache)) to_levels(rules.layout, group, nbk_amax(range), values);
    store(cache.data.part.format.dtype, cache.data.part.data, out + share.columns[i], values,
          is_live && share.columns[i] < share.end);
  }
}

template <nbk_dtype kPlain, bool kRope, bool kWarmsIcache>
__device__ __forceinline__ void store_side(const Params &params, int which) {
  const nbk_append_side &side = params.plan.sides[which];
  const nbk_cache_layout &cache = side.cache;
  const nbk_rotation &rope = params.plan.rope;
  const Seat seat = find_seat(params.sections[which]);
  const int team = static_cast<int>(params.sections[which].team.value());
  const int start = static_cast<int>(seat.group * cache.group);
  const int first = start + static_cast<int>(seat.member) * kPacket;
  const bool has_token = seat.token < params.plan.tokens;
  const int end =
      has_token ? min(start + static_cast<int>(cache.group), static_cast<int>(cache.head_size)) : 0;
  const Share share = {seat, team, {first, first + team * kPacket}, end, head_of(side.in, seat)};
  for (const int column : share.columns) {
    if (column < end) prefetch(share.in + column);
  }
  if (has_token) prefetch_index(params.plan.slots, seat.token);
  if (kRope && has_token) prefetch_index(rope.positions, seat.token);
  const int pairs = kRope && which == NBK_SIDE_K ? static_cast<int>(rope.pairs) : 0;

  with_token<kRope, kWarmsIcache>(params, seat, [&](bool is_live, auto find_token) {
    // No load waits for the slot, so that a lone token costs one trip to memory.
    Halves packets[kOwned];
    Halves partners[kOwned];
#pragma unroll
    for (int i = 0; i < kOwned; ++i) {
      const int column = share.columns[i];
      if (is_live && column < end) packets[i].load(share.in + column);
      if (kRope && is_live && column < min(end, 2 * pairs) && !rope.interleaves)
        partners[i].load(share.in + column + (column < pairs ? pairs : -pairs));
    }
    nbk_group group = {1.0F, 0.0F, -0.0F};
    if (is_live && !cache.is_per_token && nbk_cache_is_quantized(&cache))
      group.scale =
          nbk_load_float(&cache.scales.part, nbk_row_start(&cache.scales, 0, 0, seat.head));
    const nbk_token token = find_token();
#pragma unroll
    for (int i = 0; i < kOwned; ++i) {
      if (kRope && token.position >= 0 && share.columns[i] < min(end, 2 * pairs))
        packets[i] =
            rotate<kPlain>(rope, token.position, share.columns[i], packets[i], partners[i]);
      if (kRope && token.position == NBK_POISONED_POSITION && pairs > 0) packets[i] = poison();
    }
    store_packets<kPlain>(params, side, share, packets, group, token.slot, is_live);
  });
}

template <nbk_dtype kPlain, bool kRope, bool kWarmsIcache>
__global__ void __launch_bounds__(kThreads) append_packets(const __grid_constant__ Params params) {
  allow_next_kernel();
  if (kRope && blockIdx.x >= params.sections[kQueries].first_block)
    return rotate_queries<kPlain, kWarmsIcache>(params);
  store_side<kPlain, kRope, kWarmsIcache>(
      params, blockIdx.x < params.sections[NBK_SIDE_V].first_block ? NBK_SIDE_K : NBK_SIDE_V);
}

// By whether the input is bf16, and then by RoPE and warming of the i-cache.
constexpr Kernel<Params> kKernels[2][4] = {
    {append_packets<NBK_F16, false, false>, append_packets<NBK_F16, false, true>,
     append_packets<NBK_F16, true, false>, append_packets<NBK_F16, true, true>},
    {append_packets<NBK_BF16, false, false>, append_packets<NBK_BF16, false, true>,
     append_packets<NBK_BF16, true, false>, append_packets<NBK_BF16, true, true>}};

bool is_packed(const nbk_strided &array) {
  return nbk_rows_align(&array, nbk_min(array.part.format.bits * kPacket / 8, kWidestAccess));
}

// Threads are counted in 31 bits, and there is at most one for every four elements.
bool is_small(int64_t tokens, int64_t heads, int64_t head_size) {
  return tokens * heads * head_size / 4 < INT32_MAX - kThreads && head_size < INT32_MAX / 2;
}

}  // namespace

bool has_packets(const nbk_append_plan &plan) {
  const nbk_format plain = plan.sides[NBK_SIDE_K].in.part.format;
  for (const nbk_append_side &side : plan.sides) {
    const nbk_cache_layout &cache = side.cache;
    if (plain.bits != 16 || !is_packed(side.in) || !is_packed(cache.data) ||
        cache.head_size % kPacket != 0 || cache.group > int64_t{kWarp} * kOwned * kPacket ||
        !is_small(plan.tokens, cache.heads, cache.head_size)) {
      return false;
    }
  }
  const nbk_rotation &rope = plan.rope;
  if (rope.pairs == 0) return true;
  const nbk_dtype table = rope.cos.part.format.dtype;
  return rope.pairs % kPacket == 0 && (table == NBK_F32 || table == plain.dtype) &&
         is_packed(rope.cos) && is_packed(rope.sin) &&
         (rope.q_heads == 0 ||
          (is_packed(rope.q) && is_packed(rope.q_out) &&
           is_small(plan.tokens, rope.q_heads, plan.sides[NBK_SIDE_K].cache.head_size)));
}

nbk_status launch_packets(const nbk_append_plan &plan, const nbk_launch_context &context) {
  const nbk_append_side &keys = plan.sides[NBK_SIDE_K];
  Params params = {{}, Divisor(keys.cache.page_size), plan};
  int64_t blocks = 0;
  const auto add_section = [&](int which, int64_t team, int64_t groups, int64_t heads) {
    params.sections[which] = {Divisor(team), Divisor(groups), Divisor(nbk_max(heads, 1)),
                              static_cast<uint32_t>(blocks)};
    blocks += nbk_div_ceil(plan.tokens * heads * groups * team, kThreads);
  };
  for (int which = 0; which < NBK_SIDES; ++which) {
    const nbk_cache_layout &cache = plan.sides[which].cache;
    int64_t team = 1;
    while (team * kOwned * kPacket < cache.group) team *= 2;
    add_section(which, team, cache.groups, cache.heads);
  }
  add_section(kQueries, nbk_div_ceil(keys.cache.head_size, kOwned * kPacket), 1, plan.rope.q_heads);
  const bool warms_icache =
      context.overlap && plan.has_constant_indices && blocks <= kMostWarmingBlocks;
  return launch(
      context,
      kKernels[keys.in.part.format.dtype == NBK_BF16][2 * (plan.rope.pairs > 0) + warms_icache],
      blocks, kThreads, params);
}

nbk_status preload_packets(nbk_queue queue) {
  for (const auto &kernels : kKernels) {
    for (const Kernel<Params> kernel : kernels) NBK_TRY(preload(queue, kernel));
  }
  return NBK_OK;
}

}  // namespace nbk::append
