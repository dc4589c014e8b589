// Measures groups of any size in any layout, and writes their scales. A block takes a small group
// whole. A large one is cut into shares, whose results a later launch joins.
#include <initializer_list>

#include "cpp/kernels/quantize/cuda.cuh"
#include "cpp/kernels/quantize/groups.h"

namespace nbk::quantize {
namespace {

constexpr int kMostThreads = 256;
constexpr int kChunk = 8;
constexpr int64_t kMostBlocks = 1 << 20;

// A launch finds what the earlier ones have not, up to its last step.
enum Step { kRange, kWeight, kScale };

struct Scales {
  nbk_quantize_plan plan;
  int64_t groups;
  int64_t shares;
  Step first;
  Step last;
  bool is_tensor_scale;
  bool has_packets;
};

// Missing values are zeros, which change neither a range nor a weight.
__device__ __forceinline__ void load_chunk(const Scales &job, int64_t position, int64_t count,
                                           float (&values)[kChunk]) {
  const nbk_part &plain = job.plan.layout.parts[NBK_PART_PLAIN];
  if (job.has_packets && plain.format.bits == 16) {
    Packet<16, kChunk> packet;
    packet.load(plain.data + position * 2);
    decode(plain.format.dtype, packet, values);
  } else if (job.has_packets) {
    Packet<32, kChunk> packet;
    packet.load(plain.data + position * 4);
    decode(NBK_F32, packet, values);
  } else {
#pragma unroll 1
    for (int i = 0; i < kChunk; ++i) {
      const float value = i < count ? nbk_read_float(&plain, position + i * plain.step) : 0;
      // Shifting keeps the array in registers, and the order does not matter.
#pragma unroll
      for (int j = kChunk - 1; j > 0; --j) values[j] = values[j - 1];
      values[0] = value;
    }
  }
}

template <class Visit>
__device__ __forceinline__ void scan(const Scales &job, const nbk_box &box, int64_t share,
                                     Visit visit) {
  const nbk_quantized_layout *layout = &job.plan.layout;
  const int64_t per_row = nbk_div_ceil(box.extents[0], kChunk);
  const int64_t per_share = nbk_div_ceil(per_row * box.rows, job.shares);
  const int64_t end = nbk_min((share + 1) * per_share, per_row * box.rows);
  for (int64_t chunk = share * per_share + threadIdx.x; chunk < end; chunk += blockDim.x) {
    const int64_t row = chunk / per_row;
    const int64_t column = (chunk - row * per_row) * kChunk;
    float values[kChunk] = {};
    load_chunk(job, nbk_box_row(layout, &box, row) + column * layout->parts[NBK_PART_PLAIN].step,
               box.extents[0] - column, values);
#pragma unroll
    for (const float value : values) visit(value);
  }
}

__device__ __forceinline__ uint64_t block_sum(uint64_t own, unsigned long long &total) {
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  atomicAdd(&total, own);
  __syncthreads();
  return total;
}

__device__ __forceinline__ void measure(const Scales &job, int64_t group, int64_t share) {
  __shared__ uint32_t of_warps[2][kWarp];
  __shared__ unsigned long long total;
  const nbk_box box = nbk_box_of(&job.plan.layout, group);
  nbk_share *shares = job.plan.shares + group * job.shares;
  nbk_range range = {0, 0};
  if (job.first == kRange) {
    scan(job, box, share, [&](float value) { range = nbk_include(range, value); });
  } else {
    for (int64_t i = threadIdx.x; i < job.shares; i += blockDim.x)
      range = nbk_join(range, shares[i].range);
  }
  range = {-team_highest(range.low, blockDim.x, of_warps[0]),
           team_highest(range.high, blockDim.x, of_warps[1])};
  uint64_t weight = 0;
  if (job.plan.layout.is_signs && job.last != kRange) {
    if (job.first != kScale) {
      scan(job, box, share, [&](float value) { weight += nbk_weight(value, nbk_amax(range)); });
    } else {
      for (int64_t i = threadIdx.x; i < job.shares; i += blockDim.x) weight += shares[i].weight;
    }
    weight = block_sum(weight, total);
  }
  if (threadIdx.x != 0) return;
  if (job.last == kRange) {
    shares[share].range = range;
  } else if (job.last == kWeight) {
    shares[share].weight = weight;
  } else if (job.is_tensor_scale) {
    nbk_write_tensor_scale(&job.plan, range);
  } else {
    nbk_choose_group(&job.plan, &box.corner, range,
                     nbk_mean_magnitude(weight, box.rows * box.extents[0], nbk_amax(range)), true);
  }
}

__host__ __device__ int64_t blocks_per_group(const Scales &job) {
  return job.last == kScale ? 1 : job.shares;
}

__global__ void __launch_bounds__(kMostThreads) measure_groups(const __grid_constant__ Scales job) {
  allow_next_kernel();
  wait_for_earlier_kernels();
  const int64_t per_group = blocks_per_group(job);
  for (int64_t task = blockIdx.x; task < job.groups * per_group; task += gridDim.x) {
    measure(job, task / per_group, task % per_group);
    __syncthreads();
  }
}

constexpr Kernel<Scales> kKernel = measure_groups;

nbk_status launch_steps(const nbk_quantize_plan &plan, bool is_tensor_scale, const nbk_site &site) {
  int64_t size = 1;
  for (int i = 0; i < plan.layout.rank; ++i) size *= plan.layout.axes[i].group;
  Scales job = {plan,
                nbk_count_groups(&plan.layout),
                nbk_quantize_shares(size),
                kRange,
                kScale,
                is_tensor_scale,
                nbk_has_packets(&plan.layout, kChunk)};
  const auto threads =
      static_cast<int>(nbk_min(nbk_round_up(nbk_div_ceil(size, kChunk), kWarp), kMostThreads));
  for (const Step last : {kRange, kWeight, kScale}) {
    if (last != kScale && (job.shares == 1 || (last == kWeight && !plan.layout.is_signs))) continue;
    if (job.shares > 1) job.first = last;
    job.last = last;
    NBK_TRY(launch(site, kKernel, nbk_min(job.groups * blocks_per_group(job), kMostBlocks), threads,
                   job));
  }
  return NBK_OK;
}

}  // namespace

nbk_status launch_scales(const nbk_quantize_plan &plan, const nbk_site &site) {
  return launch_steps(plan, false, site);
}

nbk_status launch_tensor_scale(const nbk_quantize_plan &plan, const nbk_site &site) {
  nbk_quantize_plan whole = plan;
  whole.layout = nbk_as_one_group(&plan.layout);
  return launch_steps(whole, true, site);
}

nbk_status preload_scales(nbk_queue queue) { return preload(queue, kKernel); }

}  // namespace nbk::quantize
