// The append in packets with a Hadamard rotation, a tail, a RoPE offset, multimodal positions or a
// norm without RoPE. It is a kernel of its own so that other calls pay nothing for them. A block
// works on K, V, Q or K's tails alone.
#include "cpp/kernels/attention/kv_cache/append/packets.cuh"
#include "cpp/kernels/attention/kv_cache/hadamard.cuh"

namespace nbk::append {
namespace {

using Values = float[kOwned * kPacket];

__device__ __forceinline__ const nbk_append_side &side_of(const Params &params, int which) {
  return params.plan.sides[which == NBK_SIDE_V ? NBK_SIDE_V : NBK_SIDE_K];
}

// A team's accesses are consecutive, except under a Hadamard rotation: there a thread's packets are
// neighbours, which saves a round of shuffles.
__device__ __forceinline__ Share find_share(const Params &params, int which) {
  const nbk_append_side &side = side_of(params, which);
  const nbk_cache_layout &cache = side.cache;
  const Seat seat = find_seat(params.sections[which]);
  const int team = static_cast<int>(params.sections[which].team.value());
  const int member = static_cast<int>(seat.member);
  const int data_size = static_cast<int>(cache.data_size);
  const int group = static_cast<int>(cache.group);
  const int start = which == kTails ? data_size : static_cast<int>(seat.group) * group;
  const int end =
      which == kTails ? static_cast<int>(cache.head_size) : min(start + group, data_size);
  const int first = start + member * (cache.hadamard ? kOwned * kPacket : kPacket);
  const int second = first + (cache.hadamard ? kPacket : team * kPacket);
  return {seat,
          team,
          {first, second},
          seat.token < params.plan.tokens ? end : 0,
          head_of(side.in, seat)};
}

// `group` has the scale of a tensor or a head. The whole warp calls this.
__device__ __forceinline__ void store_values(const Params &params, int which, const Share &share,
                                             const Values &values, nbk_group group, int64_t slot,
                                             bool is_live) {
  const nbk_append_side &side = side_of(params, which);
  const nbk_cache_layout &cache = side.cache;
  const bool is_tail = which == kTails;
  const nbk_strided &out = is_tail ? cache.tail : cache.data;
  const bool is_quantized = out.part.format.bits < 16;
  const bool is_per_token = !is_tail && cache.is_per_token;
  nbk_range range = {0, 0};
  if (is_quantized) {
#pragma unroll
    for (const float value : values) range = nbk_include(range, value);
  }
  if (is_per_token) range = team_range(range, share.team);
  if (slot < 0) return;
  nbk_cache_row row = {slot, 0, share.seat.head};
  row.token = params.page_size.split(row.page);
  nbk_quantizer rules;
  nbk_describe_rules(&side, &rules);
  if (is_per_token) {
    group = nbk_choose_cache_group(&rules, &cache, row, share.seat.group, range,
                                   is_live && share.seat.member == 0);
  }
  const int64_t start = nbk_cache_position(&out, row, 0) - (is_tail ? cache.data_size : 0);
#pragma unroll
  for (int i = 0; i < kOwned; ++i) {
    float levels[kPacket];
#pragma unroll
    for (int j = 0; j < kPacket; ++j) levels[j] = values[i * kPacket + j];
    if (is_quantized) to_levels(rules.layout, group, nbk_amax(range), levels);
    store(out.part.format.dtype, out.part.data, start + share.columns[i], levels,
          is_live && share.columns[i] < share.end);
  }
}

template <nbk_dtype kPlain, bool kNorms, bool kIsMultimodal, bool kWarmsIcache>
__device__ __forceinline__ void store_section(const Params &params, int which) {
  const nbk_cache_layout &cache = side_of(params, which).cache;
  const nbk_rotation &rope = params.plan.rope;
  const Share share = find_share(params, which);
  const bool has_rope = rope.pairs > 0;
  for (const int column : share.columns) {
    if (column < share.end) prefetch(share.in + column);
  }
  if (share.end > 0) prefetch_index(params.plan.slots, share.seat.token);
  if (share.end > 0 && has_rope) prefetch_index(rope.positions, share.seat.token);
  const int pairs = which == NBK_SIDE_V ? 0 : static_cast<int>(rope.pairs);
  const int offset = static_cast<int>(rope.offset);
  const auto is_rotary = [&](int column) {
    return column >= offset && column < min(share.end, offset + 2 * pairs);
  };
  const auto partner_of = [&](int column) {
    if (!is_rotary(column) || rope.interleaves) return -1;
    return column + (column - offset < pairs ? pairs : -pairs);
  };
  const nbk_head_norm &norm = params.plan.norms[which == NBK_SIDE_V ? NBK_SIDE_V : NBK_SIDE_K];
  const bool is_normed = kNorms && which != kTails && norm.size > 0;
  const NormedHead<kPlain> blank(norm, lanes_of_head(params.sections[which]));
  if (is_normed) blank.prefetch_weights();

  const int axes = kIsMultimodal ? NBK_ROPE_AXES : int{has_rope};
  with_token<kWarmsIcache>(params, share.seat, axes, [&](bool is_live, auto find_token) {
    Inputs<kPlain> in = {{}, {}, blank};
    in.load(share, is_normed, is_live, partner_of);
    nbk_group group = {1.0F, 0.0F, -0.0F};
    if (is_live && !cache.is_per_token && nbk_cache_is_quantized(&cache))
      group.scale =
          nbk_load_float(&cache.scales.part, nbk_row_start(&cache.scales, 0, 0, share.seat.head));
    const nbk_token token = find_token();
    if (is_normed) in.normalise(share, partner_of);
    Values values;
#pragma unroll
    for (int i = 0; i < kOwned; ++i) {
      const int column = share.columns[i];
      Halves &packet = in.packets[i];
      if (token.position.of[0] >= 0 && is_rotary(column))
        packet = rotate<kPlain, kIsMultimodal>(rope, token.position, column - offset, packet,
                                               in.partners[i]);
      if (token.position.of[0] == NBK_POISONED_POSITION && pairs > 0) packet = poison();
      nbk_unpack(kPlain, &values[ptrdiff_t{i} * kPacket], packet.words, kPacket);
    }
    if (cache.hadamard) kv_cache::hadamard(values, cache.hadamard);
    store_values(params, which, share, values, group, token.slot, is_live);
  });
}

template <nbk_dtype kPlain, Level kLevel, bool kWarmsIcache>
__global__ void __launch_bounds__(kThreads) append_extended(const __grid_constant__ Params params) {
  constexpr bool kNorms = kLevel >= kWithNorms;
  constexpr bool kIsMultimodal = kLevel == kWithSections;
  allow_next_kernel();
  // An empty section starts where the next does, so it is passed over.
  int which = 0;
#pragma unroll
  for (int i = 1; i <= kTails; ++i) which += blockIdx.x >= params.sections[i].first_block;
  if (which == kQueries)
    return rotate_queries<kPlain, kWarmsIcache, true, kNorms, kIsMultimodal>(params);
  store_section<kPlain, kNorms, kIsMultimodal, kWarmsIcache>(params, which);
}

template <nbk_dtype kPlain>
constexpr Kernel<Params> kKernels[kLevels][2] = {
    {append_extended<kPlain, kWithoutNorms, false>, append_extended<kPlain, kWithoutNorms, true>},
    {append_extended<kPlain, kWithNorms, false>, append_extended<kPlain, kWithNorms, true>},
    {append_extended<kPlain, kWithSections, false>, append_extended<kPlain, kWithSections, true>}};

}  // namespace

Kernel<Params> extended_kernel(bool is_bf16, int level, bool warms_icache) {
  return (is_bf16 ? kKernels<NBK_BF16> : kKernels<NBK_F16>)[level][warms_icache];
}

}  // namespace nbk::append
