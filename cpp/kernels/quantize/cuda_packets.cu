// Quantizes aligned rows in one pass. Each thread keeps 16 values in registers while its team,
// which holds one group, agrees on the scale. With the scales given, threads work alone.
#include "cpp/kernels/quantize/cuda.cuh"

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

// Returns whether this thread has a packet. Those that have none still help their team.
__device__ __forceinline__ bool find_cell(const Packets &job, Cell &cell, bool &leads) {
  uint32_t index = blockIdx.x * blockDim.x + threadIdx.x;
  if (!job.plan.computes_scales) {
    cell = job.grid.at(index, kPacket);
    return index < job.grid.count();
  }
  const nbk_grouped_axis *axes = job.plan.layout.axes;
  uint32_t member = job.team.split(index);
  leads = member == 0;
  cell.group_column = job.groups_per_row.split(index);
  cell.group_row = index;
  cell.column = cell.group_column * static_cast<uint32_t>(axes[0].group) +
                job.packets_per_group_row.split(member) * kPacket;
  cell.row = cell.group_row * static_cast<uint32_t>(axes[1].group) + member;
  return member < static_cast<uint32_t>(axes[1].group) &&
         cell.row < static_cast<uint32_t>(axes[1].extent) &&
         cell.column < static_cast<uint32_t>(axes[0].extent);
}

__device__ __forceinline__ nbk_range team_range(const Packets &job,
                                                const float (&values)[kPacket]) {
  __shared__ uint32_t of_warps[2][kWarp];
  const auto team = static_cast<uint32_t>(job.team.value());
  nbk_range range = {0, 0};
  if (!job.plan.layout.parts[NBK_PART_ZERO_POINTS].data) {
#pragma unroll
    for (const float value : values) range.high = nbk_higher(range.high, fabsf(value));
  } else {
#pragma unroll
    for (const float value : values) range = nbk_include(range, value);
    range.low = -team_highest(range.low, team, of_warps[0]);
  }
  range.high = team_highest(range.high, team, of_warps[1]);
  return range;
}

// Equals the true quotient where nothing underflows or overflows (Markstein, 1990): the product
// with the rounded reciprocal, corrected by its exact remainder. Written so that -0 keeps its sign.
__device__ __forceinline__ float divide(float value, float scale, float reciprocal) {
  const float estimate = nbk_product(value, reciprocal);
  return __fmaf_rn(-__fmaf_rn(estimate, scale, -value), reciprocal, estimate);
}

__device__ __forceinline__ void to_levels(const nbk_quantized_layout &layout, nbk_group group,
                                          float amax, float (&values)[kPacket]) {
  // Within these bounds only quotients too small to change a code can underflow.
  if (nbk_has_plain_codes(&layout) && group.scale >= 0x1p-50F && group.scale <= 0x1p50F &&
      amax <= 0x1p50F) {
    const float reciprocal = 1 / group.scale;
#pragma unroll
    for (float &value : values) value = divide(value, group.scale, reciprocal);
    if (!layout.parts[NBK_PART_ZERO_POINTS].data) return;
#pragma unroll
    for (float &value : values) value -= 0.0F - group.zero_point;
    return;
  }
#pragma unroll
  for (float &value : values) value = nbk_level_for(group, value);
  if (nbk_has_plain_codes(&layout)) return;
#pragma unroll
  for (float &value : values) value = nbk_nearest_code(&layout, value);
}

template <nbk_dtype kPlain, int kBits>
__global__ void __launch_bounds__(kLargestTeam)
    quantize_packets(const __grid_constant__ Packets job) {
  constexpr int kPlainBits = nbk_dtype_bits(kPlain);
  const nbk_quantized_layout &layout = job.plan.layout;
  allow_next_kernel();
  Cell cell;
  bool leads = false;
  const bool has_packet = find_cell(job, cell, leads);
  const uint8_t *in = packet_address<kPlainBits>(layout, NBK_PART_PLAIN, cell);
  if (has_packet) prefetch(in);
  wait_for_earlier_kernels();
  Packet<kPlainBits, kPacket> plain;
  if (has_packet) plain.load(in);
  float values[kPacket];
  nbk_unpack(kPlain, values, plain.words, kPacket);

  const nbk_range range = team_range(job, values);
  if (!has_packet) return;
  const nbk_row place = group_place(layout, cell);
  const nbk_group group = job.plan.computes_scales
                              ? nbk_choose_group(&job.plan, &place, range, 0, leads)
                              : nbk_read_group(&layout, &place);
  // An offset takes the slow division, like a value that is out of bounds.
  to_levels(layout, group, layout.parts[NBK_PART_OFFSETS].data ? INFINITY : nbk_amax(range),
            values);
  encode<kBits>(layout.parts[NBK_PART_CODES].format.dtype, values, NBK_OVERFLOW_SATURATE,
                NBK_ROUND_NEAREST_EVEN)
      .store(packet_address<kBits>(layout, NBK_PART_CODES, cell));
}

#define NBK_ENTRY(plain, bits) {plain, bits, quantize_packets<plain, bits>},
constexpr PacketKernel<Packets> kKernels[] = {NBK_PACKET_VARIANTS(NBK_ENTRY)};
#undef NBK_ENTRY

int64_t team_size(const nbk_quantized_layout &layout) {
  const int64_t packets = layout.axes[0].group / kPacket * layout.axes[1].group;
  int64_t team = 1;
  while (team < nbk_min(packets, kWarp)) team *= 2;
  return nbk_round_up(packets, team);
}

int64_t threads_for_groups(const nbk_quantized_layout &layout) {
  return layout.axes[0].groups * layout.axes[1].groups * team_size(layout);
}

}  // namespace

bool fits_one_pass(const nbk_quantize_plan &plan) {
  return !plan.layout.is_signs && team_size(plan.layout) <= kLargestTeam &&
         threads_for_groups(plan.layout) <= INT32_MAX - kThreads;
}

nbk_status launch_packets(const nbk_quantize_plan &plan, const nbk_site &site) {
  const nbk_quantized_layout &layout = plan.layout;
  const int team = plan.computes_scales ? static_cast<int>(team_size(layout)) : 1;
  const Packets job = {plan, PacketGrid(layout, kPacket), Divisor(team),
                       Divisor(layout.axes[0].groups), Divisor(layout.axes[0].group / kPacket)};
  const int threads = team > kWarp ? team : kThreads;
  const int64_t count = plan.computes_scales ? threads_for_groups(layout) : job.grid.count();
  return launch(site, find_kernel(kKernels, layout), nbk_div_ceil(count, threads), threads, job);
}

nbk_status preload_packets(nbk_queue queue) {
  for (const auto &entry : kKernels) NBK_TRY(preload(queue, entry.kernel));
  return NBK_OK;
}

}  // namespace nbk::quantize
