// A thread for each 8 elements, which goes through the terms in order.
#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/common/device/rows.cuh"
#include "cpp/kernels/layers/ordered_sum/plan.h"

namespace nbk::ordered_sum {
namespace {

constexpr int kThreads = 128;
constexpr int kPiece = 8;

struct Params {
  nbk_ordered_sum_plan plan;
  Divisor pieces;  // Of a row.
};

__device__ __forceinline__ void add(Floats<kPiece> &sum, const Floats<kPiece> &term) {
#pragma unroll
  for (int i = 0; i < kPiece; ++i) sum.of[i] += term.of[i];
}

__global__ void __launch_bounds__(kThreads) sum_pieces(const __grid_constant__ Params params) {
  const nbk_ordered_sum_plan &plan = params.plan;
  allow_next_kernel();
  int64_t row = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int64_t column = params.pieces.split(row) * kPiece;
  const int count = static_cast<int>(nbk_min(plan.columns - column, kPiece));
  wait_for_earlier_kernels();
  if (row >= plan.rows) return;

  Floats<kPiece> sum;
#pragma unroll
  for (float &value : sum.of) value = plan.start;
  const uint8_t *first = nbk_address_in(&plan.first, row, column);
  if (plan.first.has_packets && count == kPiece) {
    // With no branch between them, the loads of several terms overlap.
    with_float_format(plan.first.dtype, [&](auto id) {
#pragma unroll 4
      for (int64_t i = 0; i < plan.count; ++i)
        add(sum, read_packet<kPiece>(first + i * plan.term_bytes, id.value));
    });
  } else {
#pragma unroll 1
    for (int64_t i = 0; i < plan.count; ++i) {
      add(sum, read_apart<kPiece>(first + i * plan.term_bytes, plan.first.column_bytes,
                                  plan.first.dtype, count));
    }
  }
  if (plan.residual.data)
    add(sum,
        read_floats<kPiece>(plan.residual, nbk_address_in(&plan.residual, row, column), count));
  write_floats(plan.out, nbk_address_in(&plan.out, row, column), count, sum,
               NBK_OVERFLOW_NONFINITE);
}

}  // namespace
}  // namespace nbk::ordered_sum

nbk_status nbk_ordered_sum_cuda(const nbk_ordered_sum_plan *plan,
                                const nbk_launch_context *context) {
  using namespace nbk::ordered_sum;
  const int64_t pieces = nbk_div_ceil(plan->columns, kPiece);
  return nbk::launch(*context, sum_pieces, nbk_div_ceil(plan->rows * pieces, kThreads), kThreads,
                     Params{*plan, nbk::Divisor(pieces)});
}

nbk_status nbk_ordered_sum_cuda_load(nbk_queue queue) {
  return nbk::preload(queue, nbk::ordered_sum::sum_pieces);
}
