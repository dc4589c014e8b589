// A second kernel joins a row's parts. Leaving that to the last block would need a zeroed counter.
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/sampling/argmax/plan.h"
#include "cpp/kernels/sampling/best.cuh"

namespace nbk::argmax {
namespace {

constexpr int kThreads = NBK_ARGMAX_RUN / kLogits;

struct Params {
  nbk_argmax_plan plan;
  int64_t first_row;
};

__global__ void __launch_bounds__(kThreads) search_parts(const __grid_constant__ Params params) {
  const nbk_argmax_plan &plan = params.plan;
  allow_next_kernel();
  const int64_t row = params.first_row + blockIdx.x / plan.parts;
  const auto part = static_cast<int>(blockIdx.x % plan.parts);
  const int first = part * NBK_ARGMAX_RUN + static_cast<int>(threadIdx.x) * kLogits;
  wait_for_earlier_kernels();
  const uint64_t best = block_best<kThreads>(plan.choice, row, first, plan.parts * NBK_ARGMAX_RUN);
  if (threadIdx.x != 0) return;
  if (plan.parts == 1) {
    nbk_write_choice(&plan.choice, row, nbk_best_token(&plan.choice, best));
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
  if (threadIdx.x == 0) nbk_write_choice(&plan.choice, row, nbk_best_token(&plan.choice, best));
}

constexpr Kernel<Params> kSearchKernel = search_parts;
constexpr Kernel<Params> kJoinKernel = join_parts;

}  // namespace
}  // namespace nbk::argmax

nbk_status nbk_argmax_cuda(const nbk_argmax_plan *plan, const nbk_launch_context *context) {
  using namespace nbk;
  using namespace nbk::argmax;
  const int64_t most_rows = INT32_MAX / plan->parts;
  for (int64_t done = 0; done < plan->choice.rows; done += most_rows) {
    const int64_t rows = nbk_min(plan->choice.rows - done, most_rows);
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
