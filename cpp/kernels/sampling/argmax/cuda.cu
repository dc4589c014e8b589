// A second kernel joins a row's parts. Leaving that to the last block would need a zeroed counter.
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/sampling/argmax/plan.h"
#include "cpp/kernels/sampling/logits.cuh"

namespace nbk::argmax {
namespace {

constexpr int kThreads = NBK_ARGMAX_RUN / kLogits;

struct Params {
  nbk_argmax_plan plan;
  int64_t first_row;
};

// For a whole block. Each thread names its first packet, and gets the result. A NaN is reported.
__device__ __forceinline__ uint64_t block_best(const nbk_logits &logits, int64_t row, int first,
                                               int stride) {
  constexpr int kWarps = kThreads / kWarp;
  __shared__ uint64_t of_warps[kWarps];
  // A thread's tokens ascend, so plain comparisons keep the first of its greatest logits.
  float peak = -INFINITY;
  int chosen = first;
  bool has_nan = false;
  for (int token = first; token < logits.vocabulary; token += stride) {
    const auto values = read_logits(logits, row, token);
#pragma unroll
    for (int i = 0; i < kLogits; ++i) {
      has_nan |= isnan(values.of[i]);
      if (!(values.of[i] > peak)) continue;
      peak = values.of[i];
      chosen = token + i;
    }
  }
  const uint64_t best = warp_best(first < logits.vocabulary ? nbk_rank_of(peak, chosen) : 0);
  if (lane_index() == 0) of_warps[threadIdx.x / kWarp] = best;
  if (__syncthreads_or(has_nan) && threadIdx.x == 0) nbk_report_fault(logits.faults, NBK_NAN_LOGIT);
  return warp_best(of_warps[lane_index() % kWarps]);
}

__device__ __forceinline__ void write_best(const nbk_argmax_plan &plan, int64_t row,
                                           uint64_t best) {
  nbk_check_best(&plan.logits, best);
  nbk_set_index_in(&plan.out, 0, row, nbk_token_of(best));
}

__global__ void __launch_bounds__(kThreads) search_parts(const __grid_constant__ Params params) {
  const nbk_argmax_plan &plan = params.plan;
  allow_next_kernel();
  const int64_t row = params.first_row + blockIdx.x / plan.parts;
  const auto part = static_cast<int>(blockIdx.x % plan.parts);
  const int first = part * NBK_ARGMAX_RUN + static_cast<int>(threadIdx.x) * kLogits;
  wait_for_earlier_kernels();
  const uint64_t best = block_best(plan.logits, row, first, plan.parts * NBK_ARGMAX_RUN);
  if (threadIdx.x != 0) return;
  if (plan.parts == 1) {
    write_best(plan, row, best);
  } else {
    plan.ranks[row * plan.parts + part] = best;
  }
}

__global__ void __launch_bounds__(kWarp) join_parts(const __grid_constant__ Params params) {
  const nbk_argmax_plan &plan = params.plan;
  allow_next_kernel();
  const int64_t row = params.first_row + blockIdx.x;
  wait_for_earlier_kernels();
  uint64_t best = 0;
#pragma unroll
  for (int done = 0; done < NBK_ARGMAX_MOST_PARTS; done += kWarp) {
    const int part = done + lane_index();
    if (part < plan.parts) best = better(best, plan.ranks[row * plan.parts + part]);
  }
  best = warp_best(best);
  if (threadIdx.x == 0) write_best(plan, row, best);
}

constexpr Kernel<Params> kSearchKernel = search_parts;
constexpr Kernel<Params> kJoinKernel = join_parts;

}  // namespace
}  // namespace nbk::argmax

nbk_status nbk_argmax_cuda(const nbk_argmax_plan *plan, const nbk_launch_context *context) {
  using namespace nbk;
  using namespace nbk::argmax;
  const int64_t most_rows = INT32_MAX / plan->parts;
  for (int64_t done = 0; done < plan->logits.rows; done += most_rows) {
    const int64_t rows = nbk_min(plan->logits.rows - done, most_rows);
    const Params params = {*plan, done};
    NBK_TRY(launch(*context, kSearchKernel, rows * plan->parts, kThreads, params));
    if (plan->parts > 1) NBK_TRY(launch(*context, kJoinKernel, rows, kWarp, params));
  }
  return NBK_OK;
}

nbk_status nbk_argmax_cuda_load(nbk_queue queue) {
  NBK_TRY(nbk::preload(queue, nbk::argmax::kSearchKernel));
  return nbk::preload(queue, nbk::argmax::kJoinKernel);
}
