// A thread for each element: a decode step looks up few rows, so latency counts for most.
#include "cpp/kernels/common/index.cuh"
#include "cpp/kernels/common/launch.cuh"
#include "cpp/kernels/embed/plan.h"
#include "cpp/kernels/weight/unpack.cuh"

namespace nbk::embed {
namespace {

constexpr int kThreads = 256;

struct Job {
  nbk_embed_plan plan;
  nbk_format codes;
  Divisor columns;
};

__global__ void __launch_bounds__(kThreads) look_up(const __grid_constant__ Job job) {
  const nbk_embed_plan &plan = job.plan;
  const nbk_unpack_plan &unpack = plan.unpack;
  allow_next_kernel();
  int64_t token = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const auto column = static_cast<int32_t>(job.columns.split(token));
  wait_for_earlier_kernels();
  if (token >= plan.tokens) return;
  const auto row = static_cast<int32_t>(nbk_embedded_row(&plan, token));
  Floats<1> value = {};
  if (row < 0) {
    if (column == 0) nbk_report_fault(plan.faults, NBK_BAD_TOKEN_ID);
    if (plan.faults.poisons) value.of[0] = NAN;
  } else if (unpack.in.records) {
    value.of[0] = read_value(unpack, job.codes, row / NBK_TILE, row % NBK_TILE, column);
  } else {
    value.of[0] = nbk_embedded_value(&unpack.in.layout, nbk_row_at(&unpack.in.layout, row), column);
  }
  write_floats(unpack.out, nbk_address_in(&unpack.out, token, column), 1, value,
               NBK_OVERFLOW_SATURATE);
}

constexpr Kernel<Job> kKernel = look_up;

}  // namespace
}  // namespace nbk::embed

nbk_status nbk_embed_cuda(const nbk_embed_plan *plan, const nbk_site *site) {
  using namespace nbk;
  using namespace nbk::embed;
  return launch(*site, kKernel, nbk_div_ceil(plan->tokens * plan->columns, kThreads), kThreads,
                Job{*plan, nbk_format_of(plan->unpack.tiling.codes), Divisor(plan->columns)});
}

nbk_status nbk_embed_cuda_load(nbk_queue queue) { return nbk::preload(queue, nbk::embed::kKernel); }
