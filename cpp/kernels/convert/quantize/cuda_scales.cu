// Measures groups of any size in any layout, and writes their scales. A block takes a small group
// whole. A large one is cut into shares, whose results a later launch joins.
#include <initializer_list>

#include "cpp/kernels/convert/quantize/cuda.cuh"
#include "cpp/kernels/convert/quantize/groups.h"

namespace nbk::quantize {
namespace {

constexpr int kMostThreads = 256;
constexpr int kChunk = 8;
constexpr int kChunksInFlight = 4;
constexpr int kLargestTinyGroup = 64;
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
};

// kPlain is the input's format if it has packets, else NBK_DTYPE_NONE.
template <nbk_dtype kPlain, class Visit>
__device__ __forceinline__ void scan(const Scales &params, const nbk_box &box, int64_t share,
                                     Visit visit) {
  const nbk_quantized_layout *layout = &params.plan.quantizer.layout;
  const nbk_part &plain = layout->parts[NBK_PART_PLAIN];
  const int64_t per_row = kPlain == NBK_DTYPE_NONE ? box.extents[0] : box.extents[0] / kChunk;
  const int64_t per_share = nbk_div_ceil(per_row * box.rows, params.shares);
  const int64_t first = share * per_share + threadIdx.x;
  const int64_t end = nbk_min((share + 1) * per_share, per_row * box.rows);
  if constexpr (kPlain == NBK_DTYPE_NONE) {
    for (int64_t i = first; i < end; i += blockDim.x) {
      visit(nbk_read_float(&plain,
                           nbk_box_row(layout, &box, i / per_row) + i % per_row * plain.step));
    }
  } else {
    constexpr int kBits = nbk_dtype_bits(kPlain);
    for (auto next = static_cast<uint32_t>(first); next < end;) {
      // Missing packets are zeros, which change neither a range nor a weight.
      Packet<kBits, kChunk> packets[kChunksInFlight];
#pragma unroll
      for (auto &packet : packets) {
        const int64_t position =
            box.corner.at[NBK_PART_PLAIN] +
            next / static_cast<uint32_t>(per_row) * layout->axes[1].step[NBK_PART_PLAIN] +
            int64_t{next % static_cast<uint32_t>(per_row)} * kChunk;
        if (next < end) packet.load(plain.data + position * (kBits / 8));
        next += blockDim.x;
      }
#pragma unroll
      for (const auto &packet : packets) {
        float values[kChunk];
        nbk_unpack(kPlain, values, packet.words, kChunk);
#pragma unroll
        for (const float value : values) visit(value);
      }
    }
  }
}

__device__ __forceinline__ uint64_t block_sum(uint64_t own, unsigned long long &total) {
  if (threadIdx.x == 0) total = 0;
  __syncthreads();
  atomicAdd(&total, own);
  __syncthreads();
  return total;
}

template <nbk_dtype kPlain>
__device__ __forceinline__ void measure(const Scales &params, int64_t group, int64_t share) {
  __shared__ uint32_t of_warps[2][kWarp];
  __shared__ unsigned long long total;
  const nbk_box box = nbk_box_of(&params.plan.quantizer.layout, group);
  nbk_share *shares = params.plan.shares + group * params.shares;
  nbk_range range = {0, 0};
  if (params.first == kRange) {
    scan<kPlain>(params, box, share, [&](float value) { range = nbk_include(range, value); });
  } else {
    for (int64_t i = threadIdx.x; i < params.shares; i += blockDim.x)
      range = nbk_join(range, shares[i].range);
  }
  range = {-team_highest(range.low, blockDim.x, of_warps[0]),
           team_highest(range.high, blockDim.x, of_warps[1])};
  uint64_t weight = 0;
  if (params.plan.quantizer.layout.is_signs && params.last != kRange) {
    if (params.first != kScale) {
      scan<kPlain>(params, box, share,
                   [&](float value) { weight += nbk_weight(value, nbk_amax(range)); });
    } else {
      for (int64_t i = threadIdx.x; i < params.shares; i += blockDim.x) weight += shares[i].weight;
    }
    weight = block_sum(weight, total);
  }
  if (threadIdx.x != 0) return;
  if (params.last == kRange) {
    shares[share].range = range;
  } else if (params.last == kWeight) {
    shares[share].weight = weight;
  } else if (params.is_tensor_scale) {
    nbk_write_tensor_scale(&params.plan.quantizer, range);
  } else {
    nbk_choose_group(&params.plan.quantizer, &box.corner, range,
                     nbk_mean_magnitude(weight, box.rows * box.extents[0], nbk_amax(range)), true);
  }
}

__host__ __device__ int64_t blocks_per_group(const Scales &params) {
  return params.last == kScale ? 1 : params.shares;
}

template <nbk_dtype kPlain>
__global__ void __launch_bounds__(kMostThreads)
    measure_groups(const __grid_constant__ Scales params) {
  allow_next_kernel();
  wait_for_earlier_kernels();
  const int64_t per_group = blocks_per_group(params);
  for (int64_t task = blockIdx.x; task < params.groups * per_group; task += gridDim.x) {
    measure<kPlain>(params, task / per_group, task % per_group);
    __syncthreads();
  }
}

// A block would idle on a tiny group, so a thread takes it.
__global__ void __launch_bounds__(kMostThreads)
    measure_tiny_groups(const __grid_constant__ Scales params) {
  const nbk_quantized_layout *layout = &params.plan.quantizer.layout;
  const nbk_part &plain = layout->parts[NBK_PART_PLAIN];
  allow_next_kernel();
  wait_for_earlier_kernels();
  const int64_t group = int64_t{blockIdx.x} * kMostThreads + threadIdx.x;
  if (group >= params.groups) return;
  const nbk_box box = nbk_box_of(layout, group);
  const auto each_value = [&](auto visit) {
    for (int64_t row = 0; row < box.rows; ++row) {
      const int64_t start = nbk_box_row(layout, &box, row);
      for (int64_t i = 0; i < box.extents[0]; ++i)
        visit(nbk_read_float(&plain, start + i * plain.step));
    }
  };
  nbk_range range = {0, 0};
  uint64_t weight = 0;
  each_value([&](float value) { range = nbk_include(range, value); });
  if (layout->is_signs)
    each_value([&](float value) { weight += nbk_weight(value, nbk_amax(range)); });
  nbk_choose_group(&params.plan.quantizer, &box.corner, range,
                   nbk_mean_magnitude(weight, box.rows * box.extents[0], nbk_amax(range)), true);
}

constexpr Kernel<Scales> kTinyKernel = measure_tiny_groups;

Kernel<Scales> kernel_for(nbk_dtype plain) {
  switch (plain) {
    case NBK_F32: return measure_groups<NBK_F32>;
    case NBK_F16: return measure_groups<NBK_F16>;
    case NBK_BF16: return measure_groups<NBK_BF16>;
    default: return measure_groups<NBK_DTYPE_NONE>;
  }
}

nbk_status launch_steps(const nbk_quantize_plan &plan, bool is_tensor_scale,
                        const nbk_launch_context &context) {
  int64_t size = 1;
  for (int i = 0; i < plan.quantizer.layout.rank; ++i) size *= plan.quantizer.layout.axes[i].group;
  Scales params = {plan,
                   nbk_count_groups(&plan.quantizer.layout),
                   nbk_quantize_shares(size),
                   kRange,
                   kScale,
                   is_tensor_scale};
  if (size <= kLargestTinyGroup && !is_tensor_scale) {
    return launch(context, kTinyKernel, nbk_div_ceil(params.groups, kMostThreads), kMostThreads,
                  params);
  }
  const nbk_dtype plain = plan.quantizer.layout.parts[NBK_PART_PLAIN].format.dtype;
  const Kernel<Scales> kernel =
      kernel_for(nbk_has_packets(&plan.quantizer.layout, kChunk) ? plain : NBK_DTYPE_NONE);
  const auto threads =
      static_cast<int>(nbk_min(nbk_round_up(nbk_div_ceil(size, kChunk), kWarp), kMostThreads));
  for (const Step last : {kRange, kWeight, kScale}) {
    if (last != kScale &&
        (params.shares == 1 || (last == kWeight && !plan.quantizer.layout.is_signs)))
      continue;
    if (params.shares > 1) params.first = last;
    params.last = last;
    NBK_TRY(launch(context, kernel, nbk_min(params.groups * blocks_per_group(params), kMostBlocks),
                   threads, params));
  }
  return NBK_OK;
}

}  // namespace

nbk_status launch_scales(const nbk_quantize_plan &plan, const nbk_launch_context &context) {
  return launch_steps(plan, false, context);
}

nbk_status launch_tensor_scale(const nbk_quantize_plan &plan, const nbk_launch_context &context) {
  nbk_quantize_plan whole = plan;
  whole.quantizer.layout = nbk_as_one_group(&plan.quantizer.layout);
  return launch_steps(whole, true, context);
}

nbk_status preload_scales(nbk_queue queue) {
  for (const nbk_dtype plain : {NBK_F32, NBK_F16, NBK_BF16, NBK_DTYPE_NONE})
    NBK_TRY(preload(queue, kernel_for(plain)));
  return preload(queue, kTinyKernel);
}

}  // namespace nbk::quantize
