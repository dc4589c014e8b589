// A block for each row, with a warp for each partial sum of squares. A thread writes only the
// pieces that it alone reads, so the op works in place.
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/common/device/rms.cuh"
#include "cpp/kernels/layers/rms_norm/plan.h"

namespace nbk::rms_norm {
namespace {

constexpr int kThreads = NBK_RMS_PARTIALS * kWarp;

struct Rows {
  nbk_rms_norm_plan plan;
  RmsInput input;
  int64_t first;
};

__global__ void __launch_bounds__(kThreads) normalise_rows(const __grid_constant__ Rows params) {
  const nbk_rms_norm_plan &plan = params.plan;
  allow_next_kernel();
  const int64_t row = params.first + blockIdx.x;
  const int first = static_cast<int>(threadIdx.x) * kPiece;
  for (int column = first; column < plan.columns; column += kThreads * kPiece)
    prefetch(nbk_address_in(&plan.weight, 0, column));
  const auto read = [&](const nbk_rows &rows, int64_t at, int column) {
    return read_floats<kPiece>(rows, nbk_address_in(&rows, at, column), plan.columns - column);
  };
  const auto write = [&](const nbk_rows &rows, int column, const Piece &values) {
    write_floats(rows, nbk_address_in(&rows, row, column), plan.columns - column, values,
                 NBK_OVERFLOW_NONFINITE);
  };
  const auto read_input = [&](int column) {
    Piece values = read(plan.x, row, column);
    if (!plan.residual.data) return values;
    const Piece residual = read(plan.residual, row, column);
#pragma unroll
    for (int i = 0; i < kPiece; ++i)
      values.of[i] = nbk_add_residual(&plan, values.of[i], residual.of[i]);
    return values;
  };
  wait_for_earlier_kernels();
  sum_squares(plan.columns, warp_index(), shared_memory(), read_input);
  __syncthreads();
  const float inverse = inverse_rms(params.input, shared_memory());
  for (int column = first; column < plan.columns; column += kThreads * kPiece) {
    Piece values = read_input(column);
    const Piece weights = read(plan.weight, 0, column);
    if (plan.sum.data) write(plan.sum, column, values);
#pragma unroll
    for (int i = 0; i < kPiece; ++i) values.of[i] = values.of[i] * inverse * weights.of[i];
    write(plan.out, column, values);
  }
}

constexpr Kernel<Rows> kKernel = normalise_rows;

}  // namespace
}  // namespace nbk::rms_norm

nbk_status nbk_rms_norm_cuda(const nbk_rms_norm_plan *plan, const nbk_launch_context *context) {
  using namespace nbk;
  const auto input = RmsInput::of(plan->x, plan->weight, plan->columns, plan->epsilon);
  for (int64_t done = 0; done < plan->rows; done += INT32_MAX) {
    NBK_TRY(launch(*context, rms_norm::kKernel, nbk_min(plan->rows - done, INT32_MAX),
                   rms_norm::kThreads, rms_norm::Rows{*plan, input, done}, NBK_RMS_PARTIALS * 4));
  }
  return NBK_OK;
}

nbk_status nbk_rms_norm_cuda_load(nbk_queue queue) {
  return nbk::preload(queue, nbk::rms_norm::kKernel);
}
