// The append for aligned 16-bit heads. A block works on K, V or Q alone, so formats are uniform in
// it. A thread keeps two packets in registers while its team, which holds a group, finds the scale.
#include <initializer_list>

#include "cpp/kernels/attention/kv_cache/append/packets.cuh"

namespace nbk::append {
namespace {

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

template <nbk_dtype kPlain, bool kRope, bool kNorms, bool kWarmsIcache>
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
  const auto partner_of = [&](int column) {
    if (!kRope || column >= min(end, 2 * pairs) || rope.interleaves) return -1;
    return column + (column < pairs ? pairs : -pairs);
  };
  const bool is_normed = kNorms && params.plan.norms[which].size > 0;
  const NormedHead<kPlain> blank(params.plan.norms[which], lanes_of_head(params.sections[which]));
  if (is_normed) blank.prefetch_weights();

  with_token<kWarmsIcache>(params, seat, kRope, [&](bool is_live, auto find_token) {
    Inputs<kPlain> in = {{}, {}, blank};
    in.load(share, is_normed, is_live, partner_of);
    nbk_group group = {1.0F, 0.0F, -0.0F};
    if (is_live && !cache.is_per_token && nbk_cache_is_quantized(&cache))
      group.scale =
          nbk_load_float(&cache.scales.part, nbk_row_start(&cache.scales, 0, 0, seat.head));
    const nbk_token token = find_token();
    if (is_normed) in.normalise(share, partner_of);
#pragma unroll
    for (int i = 0; i < kOwned; ++i) {
      Halves &packet = in.packets[i];
      if (kRope && token.position.of[0] >= 0 && share.columns[i] < min(end, 2 * pairs))
        packet = rotate<kPlain>(rope, token.position, share.columns[i], packet, in.partners[i]);
      if (kRope && token.position.of[0] == NBK_POISONED_POSITION && pairs > 0) packet = poison();
    }
    store_packets<kPlain>(params, side, share, in.packets, group, token.slot, is_live);
  });
}

// A large launch with norms is held to the registers of one without, to keep as many loads in
// flight. A small one would spill for an occupancy that it does not need.
template <nbk_dtype kPlain, bool kRope, bool kNorms, bool kWarmsIcache>
__global__ void __launch_bounds__(kThreads, kNorms ? (kWarmsIcache ? 2 : 4) : 0)
    append_packets(const __grid_constant__ Params params) {
  allow_next_kernel();
  if (kRope && blockIdx.x >= params.sections[kQueries].first_block)
    return rotate_queries<kPlain, kWarmsIcache, false, kNorms>(params);
  store_side<kPlain, kRope, kNorms, kWarmsIcache>(
      params, blockIdx.x < params.sections[NBK_SIDE_V].first_block ? NBK_SIDE_K : NBK_SIDE_V);
}

// By the steps before the store (none, RoPE, or norms and RoPE), and by warming of the i-cache.
template <nbk_dtype kPlain>
constexpr Kernel<Params> kKernels[3][2] = {
    {append_packets<kPlain, false, false, false>, append_packets<kPlain, false, false, true>},
    {append_packets<kPlain, true, false, false>, append_packets<kPlain, true, false, true>},
    {append_packets<kPlain, true, true, false>, append_packets<kPlain, true, true, true>}};

Kernel<Params> basic_kernel(bool is_bf16, int steps, bool warms_icache) {
  return (is_bf16 ? kKernels<NBK_BF16> : kKernels<NBK_F16>)[steps][warms_icache];
}

// The most that a team holds.
constexpr int kLargestGroup = kWarp * kOwned * kPacket;
// A longer head with no scales of its own is cut into these, which leave few lanes idle.
constexpr int kPiece = 128;

bool is_packed(const nbk_strided &array) {
  return nbk_rows_align(&array, nbk_min(array.part.format.bits * kPacket / 8, kWidestAccess));
}

// Threads are counted in 31 bits, and there is at most one for every four elements.
bool is_small(int64_t tokens, int64_t heads, int64_t head_size) {
  return tokens * heads * head_size / 4 < INT32_MAX - kThreads && head_size < INT32_MAX / 2;
}

// A Hadamard block lies in one team, or in neighbouring teams that have no idle packets.
bool has_whole_blocks(const nbk_cache_layout &cache) {
  return cache.hadamard == 0 || cache.group % cache.hadamard == 0 ||
         (cache.hadamard % cache.group == 0 && cache.group >= int64_t{kOwned} * kPacket);
}

// The least power of two of threads that holds that many elements.
int64_t team_for(int64_t elements) {
  int64_t team = 1;
  while (team * kOwned * kPacket < elements) team *= 2;
  return team;
}

// A NormedHead is a power of two of lanes in one warp.
bool can_normalise(const nbk_append_plan &plan) {
  const nbk_head_norm &q_norm = plan.q_norm;
  if (q_norm.size > 0 && (!is_packed(q_norm.weights) || q_norm.size > kLargestGroup ||
                          !is_small(plan.tokens, plan.rope.q_heads, 2 * q_norm.size))) {
    return false;
  }
  for (int side = 0; side < NBK_SIDES; ++side) {
    const nbk_head_norm &norm = plan.norms[side];
    const nbk_cache_layout &cache = plan.sides[side].cache;
    if (norm.size == 0) continue;
    if ((norm.weights.part.data && !is_packed(norm.weights)) || norm.size != cache.data_size ||
        (cache.groups & (cache.groups - 1)) != 0 || cache.groups * team_for(cache.group) > kWarp) {
      return false;
    }
  }
  return true;
}

}  // namespace

nbk_append_plan split_at_norm(const nbk_append_plan &plan) {
  nbk_append_plan split = plan;
  nbk_cache_layout &keys = split.sides[NBK_SIDE_K].cache;
  const int64_t size = plan.norms[NBK_SIDE_K].size;
  if (size == 0 || size >= keys.data_size || nbk_cache_has_tail(&keys) || keys.is_per_token ||
      keys.hadamard > 0) {
    return split;
  }
  keys.tail = keys.data;
  keys.tail.part.start += size;
  keys.data_size = keys.group = size;
  return split;
}

bool has_packets(const nbk_append_plan &plan) {
  const nbk_format plain = plan.sides[NBK_SIDE_K].in.part.format;
  if (plain.bits != 16) return false;
  for (const nbk_append_side &side : plan.sides) {
    const nbk_cache_layout &cache = side.cache;
    if (cache.heads == 0) continue;
    if (!is_packed(side.in) || !is_packed(cache.data) || cache.head_size % kPacket != 0 ||
        (cache.is_per_token && cache.group > kLargestGroup) ||
        (nbk_cache_has_tail(&cache) && !is_packed(cache.tail)) || !has_whole_blocks(cache) ||
        !is_small(plan.tokens, cache.heads, cache.head_size)) {
      return false;
    }
  }
  if (!can_normalise(plan)) return false;
  const nbk_rotation &rope = plan.rope;
  if (rope.pairs == 0) return true;
  const nbk_dtype table = rope.cos.part.format.dtype;
  return rope.pairs % kPacket == 0 && rope.offset % kPacket == 0 &&
         (table == NBK_F32 || table == plain.dtype) && is_packed(rope.cos) && is_packed(rope.sin) &&
         (rope.q_heads == 0 ||
          (rope.q_size % kPacket == 0 && is_packed(rope.q) && is_packed(rope.q_out) &&
           is_small(plan.tokens, rope.q_heads, rope.q_size)));
}

nbk_status launch_packets(const nbk_append_plan &plan, const nbk_launch_context &context) {
  const nbk_append_side &keys = plan.sides[NBK_SIDE_K];
  Params params = {{}, Divisor(nbk_max(keys.cache.page_size, 1)), plan};
  int64_t blocks = 0;
  const auto add_section = [&](int which, int64_t team, int64_t groups, int64_t heads) {
    params.sections[which] = {Divisor(nbk_max(team, 1)), Divisor(nbk_max(groups, 1)),
                              Divisor(nbk_max(heads, 1)), static_cast<uint32_t>(blocks)};
    blocks += nbk_div_ceil(plan.tokens * heads * groups * team, kThreads);
  };
  for (int which = 0; which < NBK_SIDES; ++which) {
    nbk_cache_layout &cache = params.plan.sides[which].cache;
    if (cache.group > kLargestGroup) {
      cache.group = kPiece;
      cache.groups = nbk_div_ceil(cache.data_size, kPiece);
    }
    add_section(which, team_for(cache.group), cache.groups, cache.heads);
  }
  const int64_t q_size = plan.rope.q_size;
  const bool has_q_norm = plan.q_norm.size > 0;
  add_section(kQueries, has_q_norm ? team_for(q_size) : nbk_div_ceil(q_size, kOwned * kPacket), 1,
              plan.rope.q_heads);
  const int64_t tail = keys.cache.head_size - keys.cache.data_size;
  add_section(kTails, nbk_div_ceil(tail, kOwned * kPacket), 1, keys.cache.heads);
  const bool warms_icache =
      context.overlap && plan.has_constant_indices && blocks <= kMostWarmingBlocks;
  const bool is_bf16 = keys.in.part.format.dtype == NBK_BF16;
  const bool has_rope = plan.rope.pairs > 0;
  const bool has_norms =
      has_q_norm || plan.norms[NBK_SIDE_K].size > 0 || plan.norms[NBK_SIDE_V].size > 0;
  const Level level = plan.rope.axes > 1 ? kWithSections : has_norms ? kWithNorms : kWithoutNorms;
  const bool is_extended = keys.cache.hadamard > 0 || tail > 0 || plan.rope.offset > 0 ||
                           level == kWithSections || (has_norms && !has_rope);
  const Kernel<Params> kernel = is_extended
                                    ? extended_kernel(is_bf16, level, warms_icache)
                                    : basic_kernel(is_bf16, has_rope + has_norms, warms_icache);
  return launch(context, kernel, blocks, kThreads, params);
}

nbk_status preload_packets(nbk_queue queue) {
  for (const bool is_bf16 : {false, true}) {
    for (const bool warms_icache : {false, true}) {
      for (int steps = 0; steps < 3; ++steps)
        NBK_TRY(preload(queue, basic_kernel(is_bf16, steps, warms_icache)));
      for (int level = 0; level < kLevels; ++level)
        NBK_TRY(preload(queue, extended_kernel(is_bf16, level, warms_icache)));
    }
  }
  return NBK_OK;
}

}  // namespace nbk::append
