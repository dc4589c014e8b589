// A thread for each element: a decode step looks up few rows, so latency counts for most.
#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/common/weight/read.cuh"
#include "cpp/kernels/layers/embed/plan.h"

namespace nbk::embed {
namespace {

constexpr int kThreads = 256;

struct Params {
  nbk_embed_plan plan;
  nbk_format codes;
  Divisor columns;
};

__global__ void __launch_bounds__(kThreads) look_up(const __grid_constant__ Params params) {
  const nbk_embed_plan &plan = params.plan;
  allow_next_kernel();
  int64_t token = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const auto column = static_cast<int32_t>(params.columns.split(token));
  wait_for_earlier_kernels();
  if (token >= plan.tokens) return;
  const auto row = static_cast<int32_t>(nbk_embedded_row(&plan, token));
  Floats<1> value = {};
  if (row < 0) {
    if (column == 0) nbk_report_fault(plan.faults, NBK_BAD_TOKEN_ID);
    if (plan.faults.poisons) value.of[0] = NAN;
  } else if (plan.table.packed_tiles) {
    value.of[0] =
        read_value(plan.table, plan.layout, params.codes, row / NBK_TILE, row % NBK_TILE, column);
  } else {
    value.of[0] =
        nbk_embedded_value(&plan.table.quantized, nbk_row_at(&plan.table.quantized, row), column);
  }
  if (plan.scale != 0) value.of[0] *= plan.scale;
  write_floats(plan.out, nbk_address_in(&plan.out, token, column), 1, value, NBK_OVERFLOW_SATURATE);
}

constexpr Kernel<Params> kKernel = look_up;

}  // namespace
}  // namespace nbk::embed

nbk_status nbk_embed_cuda(const nbk_embed_plan *plan, const nbk_launch_context *context) {
  using namespace nbk;
  using namespace nbk::embed;
  return launch(*context, kKernel, nbk_div_ceil(plan->tokens * plan->columns, kThreads), kThreads,
                Params{*plan, nbk_format_of(plan->layout.codes), Divisor(plan->columns)});
}

nbk_status nbk_embed_cuda_load(nbk_queue queue) { return nbk::preload(queue, nbk::embed::kKernel); }
