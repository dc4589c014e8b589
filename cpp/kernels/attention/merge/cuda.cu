// A row belongs to a team of lanes in one warp, so that all of them have read the first part's lse
// before one overwrites it. A lane takes two packets at a time, to halve the cost of the weights.
#include "cpp/kernels/attention/merge/plan.h"
#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/common/device/packet.cuh"

namespace nbk::merge {
namespace {

constexpr int kThreads = 128;
constexpr int kResidentBlocks = 8;
constexpr int kPrefetchedParts = 8;
constexpr int kWarpBits = 5;
constexpr int kPacket = NBK_MERGE_PACKET;
constexpr int kOwned = 2;

struct Params {
  nbk_merge_plan plan;
  Divisor heads;
  int team_bits;  // log2 of the lanes of a row.
};

template <nbk_dtype kOut>
__device__ __forceinline__ void store_as(uint8_t *data, int64_t position,
                                         const float (&values)[kPacket]) {
  constexpr int kBits = nbk_dtype_bits(kOut);
  Packet<kBits, kPacket> packet;
  nbk_pack(kOut, packet.words, values, kPacket, NBK_OVERFLOW_DEFAULT);
  packet.store(data + position * (kBits / 8));
}

__device__ __forceinline__ void store(const nbk_merge_plan &plan, int64_t position,
                                      float (&sums)[kPacket]) {
#pragma unroll
  for (float &sum : sums) sum = nbk_merged_value(&plan, sum);
  switch (plan.out.part.format.dtype) {
    case NBK_F32: store_as<NBK_F32>(plan.out.part.data, position, sums); break;
    case NBK_F16: store_as<NBK_F16>(plan.out.part.data, position, sums); break;
    default: store_as<NBK_BF16>(plan.out.part.data, position, sums); break;
  }
}

// The packet at `first`, and the one `gap` columns on if the head has it.
template <nbk_dtype kIn>
__device__ __forceinline__ void merge_packets(const nbk_merge_plan &plan, const nbk_merge_row &row,
                                              int64_t first, int gap) {
  constexpr int kBits = nbk_dtype_bits(kIn);
  constexpr int kBatch = 32 / kBits;  // The parts whose loads are in flight together.
  const bool has_second = first + gap < plan.head_size;
  const int64_t from = nbk_row_start(&plan.parts, 0, row.token, row.head) + first;
  float sums[kOwned][kPacket] = {};
#pragma unroll 1
  for (int64_t done = 0; done < plan.count; done += kBatch) {
    Packet<kBits, kPacket> packets[kBatch][kOwned];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (done + i >= plan.count) break;
      const uint8_t *source =
          plan.parts.part.data + (from + (done + i) * plan.parts.steps[0]) * (kBits / 8);
      packets[i][0].load(source);
      if (has_second) packets[i][1].load(source + int64_t{gap} * (kBits / 8));
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (done + i >= plan.count) break;
      const float lse = nbk_part_lse(&plan, &row, done + i);
      if (lse == -INFINITY) continue;
      const float share = nbk_part_weight(&plan, &row, lse) * row.half_share;
#pragma unroll
      for (int owned = 0; owned < kOwned; ++owned) {
        float values[kPacket];
        nbk_unpack(kIn, values, packets[i][owned].words, kPacket);
#pragma unroll
        for (int j = 0; j < kPacket; ++j) sums[owned][j] = fmaf(share, values[j], sums[owned][j]);
      }
    }
  }
  const int64_t to = nbk_row_start(&plan.out, 0, row.token, row.head) + first;
  store(plan, to, sums[0]);
  if (has_second) store(plan, to + gap, sums[1]);
}

// Otherwise the lses would be waited for one by one, and the parts only after them.
__device__ __forceinline__ void prefetch_parts(const nbk_merge_plan &plan, int64_t token,
                                               int64_t head, int64_t column) {
  const int bytes = plan.parts.part.format.bits / 8;
  const int64_t lse = nbk_first_lse(&plan, token, head);
  const int64_t from = nbk_row_start(&plan.parts, 0, token, head) + column;
#pragma unroll 1
  for (int part = 0; part < nbk_min(plan.count, kPrefetchedParts); ++part) {
    prefetch(plan.part_lses.part.data + (lse + part * plan.part_lses.steps[1]) * 4);
    prefetch(plan.parts.part.data + (from + part * plan.parts.steps[0]) * bytes);
  }
}

// kIn is NBK_DTYPE_NONE for any format, head size, strides and alignment.
template <nbk_dtype kIn>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    merge_rows(const __grid_constant__ Params params) {
  const nbk_merge_plan &plan = params.plan;
  allow_next_kernel();
  const int team = 1 << params.team_bits;
  const int lane = static_cast<int>(threadIdx.x) & (team - 1);
  const int64_t gap = int64_t{team} * kPacket;
  int64_t token = (int64_t{blockIdx.x} * kThreads + threadIdx.x) >> params.team_bits;
  const int64_t head = params.heads.split(token);
  const bool has_row = token < plan.tokens;
  nbk_merge_row row = {};
  wait_for_earlier_kernels();
  const int64_t stretch = int64_t{lane} * kOwned * kPacket;
  if (kIn != NBK_DTYPE_NONE && has_row && stretch < plan.head_size)
    prefetch_parts(plan, token, head, stretch);
  if (has_row) row = nbk_weigh_row(&plan, token, head);
  for (int64_t first = int64_t{lane} * kPacket; has_row && first < plan.head_size;) {
    if constexpr (kIn == NBK_DTYPE_NONE) {
      nbk_merge_elements(&plan, &row, first);
      first += gap;
    } else {
      merge_packets<kIn>(plan, row, first, team * kPacket);
      first += kOwned * gap;
    }
  }
  __syncwarp();
  if (has_row && lane == 0) nbk_write_merged_lse(&plan, &row);
}

Kernel<Params> kernel_for(nbk_dtype packets) {
  switch (packets) {
    case NBK_F32: return merge_rows<NBK_F32>;
    case NBK_F16: return merge_rows<NBK_F16>;
    case NBK_BF16: return merge_rows<NBK_BF16>;
    default: return merge_rows<NBK_DTYPE_NONE>;
  }
}

}  // namespace
}  // namespace nbk::merge

nbk_status nbk_merge_cuda(const nbk_merge_plan *plan, const nbk_launch_context *context) {
  using namespace nbk;
  using namespace nbk::merge;
  int team_bits = 0;
  while (team_bits < kWarpBits && kOwned * kPacket << team_bits < plan->head_size) ++team_bits;
  const bool has_packets = plan->head_size % kPacket == 0 &&
                           nbk_rows_align(&plan->out, kWidestAccess) &&
                           nbk_rows_align(&plan->parts, kWidestAccess);
  const int64_t threads = plan->tokens * plan->heads << team_bits;
  return launch(*context, kernel_for(has_packets ? plan->parts.part.format.dtype : NBK_DTYPE_NONE),
                nbk_div_ceil(threads, kThreads), kThreads,
                Params{*plan, Divisor(plan->heads), team_bits});
}

nbk_status nbk_merge_cuda_load(nbk_queue queue) {
  const nbk_dtype variants[] = {NBK_F32, NBK_F16, NBK_BF16, NBK_DTYPE_NONE};
  for (const nbk_dtype variant : variants)
    NBK_TRY(nbk::preload(queue, nbk::merge::kernel_for(variant)));
  return NBK_OK;
}
