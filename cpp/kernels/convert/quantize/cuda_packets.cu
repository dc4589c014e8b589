// Quantizes aligned rows in one pass. Each thread keeps its packets in registers while its team,
// which holds one group, agrees on the scale. With the scales given, threads work alone.
#include "cpp/kernels/common/device/scaling.cuh"
#include "cpp/kernels/convert/quantize/cuda.cuh"

namespace nbk::quantize {
namespace {

constexpr int kThreads = 256;
constexpr int kLargestTeam = 1024;

struct Packets {
  nbk_quantize_plan plan;
  PacketGrid grid;
  Divisor team;
  Divisor groups_per_row;
  Divisor packets_per_group_row;
};

// Choosing a scale costs as much as a packet does, so the simple kernels share it between two.
constexpr int packets_per_thread(bool simple) { return simple ? 2 : 1; }

template <int kCount>
struct Share {
  Cell cells[kCount];
  bool exists[kCount];  // A thread with no packet still helps its team.
  bool leads;
};

template <int kCount>
__device__ __forceinline__ Share<kCount> find_share(const Packets &params) {
  uint32_t index = blockIdx.x * blockDim.x + threadIdx.x;
  if (!params.plan.computes_scales)
    return {{params.grid.at(index, kPacket)}, {index < params.grid.count()}, false};
  const nbk_grouped_axis *axes = params.plan.quantizer.layout.axes;
  const uint32_t member = params.team.split(index);
  const uint32_t group_column = params.groups_per_row.split(index);
  Share<kCount> share;
  share.leads = member == 0;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    uint32_t row = member + i * static_cast<uint32_t>(params.team.value());
    const uint32_t column = params.packets_per_group_row.split(row) * kPacket;
    const Cell cell = {index * static_cast<uint32_t>(axes[1].group) + row,
                       group_column * static_cast<uint32_t>(axes[0].group) + column, index,
                       group_column};
    share.cells[i] = cell;
    share.exists[i] = row < static_cast<uint32_t>(axes[1].group) &&
                      cell.row < static_cast<uint32_t>(axes[1].extent) &&
                      cell.column < static_cast<uint32_t>(axes[0].extent);
  }
  return share;
}

template <nbk_dtype kPlain, class Plain, int kCount>
__device__ __forceinline__ nbk_range team_range(const Packets &params,
                                                const Plain (&packets)[kCount]) {
  __shared__ uint32_t of_warps[2][kWarp];
  const auto team = static_cast<uint32_t>(params.team.value());
  if (!params.plan.quantizer.layout.parts[NBK_PART_ZERO_POINTS].data) {
    return {0, team_highest(own_amax<kPlain>(packets), team, of_warps[1])};
  }
  nbk_range range = {0, 0};
#pragma unroll
  for (const Plain &packet : packets) {
    float values[kPacket];
    nbk_unpack(kPlain, values, packet.words, kPacket);
#pragma unroll
    for (const float value : values) range = nbk_include(range, value);
  }
  return {-team_highest(range.low, team, of_warps[0]), team_highest(range.high, team, of_warps[1])};
}

__device__ __forceinline__ void to_levels(const nbk_quantized_layout &layout, nbk_group group,
                                          float amax, float (&values)[kPacket]) {
  if (nbk_has_plain_codes(&layout) && can_divide_quickly(group.scale, amax)) {
    const float reciprocal = 1 / group.scale;
#pragma unroll
    for (float &value : values) value = divide(value, group.scale, reciprocal);
    if (!layout.parts[NBK_PART_ZERO_POINTS].data) return;
#pragma unroll
    for (float &value : values) value -= 0.0F - group.zero_point;
    return;
  }
#pragma unroll
  for (float &value : values) value = nbk_level_for(&layout, group, value);
  if (nbk_has_plain_codes(&layout)) return;
#pragma unroll
  for (float &value : values) value = nbk_nearest_code(&layout, value);
}

template <nbk_dtype kPlain, int kBits, bool kSimple, int kCount = packets_per_thread(kSimple)>
__global__ void __launch_bounds__(kLargestTeam)
    quantize_packets(const __grid_constant__ Packets given) {
  constexpr int kPlainBits = nbk_dtype_bits(kPlain);
  Packets params = given;
  nbk_quantized_layout &layout = params.plan.quantizer.layout;
  if constexpr (kSimple) {
    mark_simple(layout);
    params.plan.computes_scales = true;
  }
  allow_next_kernel();
  const Share<kCount> share = find_share<kCount>(params);
  const uint8_t *in[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    in[i] = packet_address<kPlainBits>(layout, NBK_PART_PLAIN, share.cells[i]);
    if (share.exists[i]) prefetch(in[i]);
  }
  wait_for_earlier_kernels();
  report_bad_table(layout);
  Packet<kPlainBits, kPacket> packets[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (share.exists[i]) packets[i].load(in[i]);
  }

  const nbk_range range = team_range<kPlain>(params, packets);
  if (!share.exists[0] && !share.exists[kCount - 1]) return;
  const nbk_row place = group_place(layout, share.cells[0]);
  const nbk_group group =
      params.plan.computes_scales
          ? nbk_choose_group(&params.plan.quantizer, &place, range, 0, share.leads)
          : nbk_read_group(&layout, &place);
  // An offset takes the slow division, like a value that is out of bounds.
  const float amax = layout.parts[NBK_PART_OFFSETS].data ? INFINITY : nbk_amax(range);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    float values[kPacket];
    nbk_unpack(kPlain, values, packets[i].words, kPacket);
    to_levels(layout, group, amax, values);
    const auto codes = encode<kBits>(layout.parts[NBK_PART_CODES].format.dtype, values,
                                     NBK_OVERFLOW_SATURATE, NBK_ROUND_NEAREST_EVEN);
    if (share.exists[i]) codes.store(packet_address<kBits>(layout, NBK_PART_CODES, share.cells[i]));
  }
}

#define NBK_ENTRY(plain, bits, simple) {plain, bits, simple, quantize_packets<plain, bits, simple>},
constexpr PacketKernel<Packets> kKernels[] = {NBK_PACKET_VARIANTS(NBK_ENTRY)};
#undef NBK_ENTRY

const PacketKernel<Packets> &kernel_for(const nbk_quantize_plan &plan) {
  return find_kernel(kKernels, plan.quantizer.layout, plan.computes_scales);
}

int64_t team_size(const nbk_quantize_plan &plan) {
  const nbk_grouped_axis *axes = plan.quantizer.layout.axes;
  const int64_t threads = nbk_div_ceil(axes[0].group / kPacket * axes[1].group,
                                       packets_per_thread(kernel_for(plan).is_simple));
  int64_t unit = 1;
  while (unit < nbk_min(threads, kWarp)) unit *= 2;
  return nbk_round_up(threads, unit);
}

int64_t threads_for_groups(const nbk_quantize_plan &plan) {
  return plan.quantizer.layout.axes[0].groups * plan.quantizer.layout.axes[1].groups *
         team_size(plan);
}

}  // namespace

bool fits_one_pass(const nbk_quantize_plan &plan) {
  return !plan.quantizer.layout.is_signs && team_size(plan) <= kLargestTeam &&
         threads_for_groups(plan) <= INT32_MAX - kThreads;
}

nbk_status launch_packets(const nbk_quantize_plan &plan, const nbk_launch_context &context) {
  const nbk_quantized_layout &layout = plan.quantizer.layout;
  const int team = plan.computes_scales ? static_cast<int>(team_size(plan)) : 1;
  const Packets params = {plan, PacketGrid(layout, kPacket), Divisor(team),
                          Divisor(layout.axes[0].groups), Divisor(layout.axes[0].group / kPacket)};
  const int threads = team > kWarp ? team : kThreads;
  const int64_t count = plan.computes_scales ? threads_for_groups(plan) : params.grid.count();
  return launch(context, kernel_for(plan).kernel, nbk_div_ceil(count, threads), threads, params);
}

nbk_status preload_packets(nbk_queue queue) {
  for (const auto &entry : kKernels) NBK_TRY(preload(queue, entry.kernel));
  return NBK_OK;
}

}  // namespace nbk::quantize
