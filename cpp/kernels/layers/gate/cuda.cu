// A thread for each 8 elements, except where a whole row shares an fp8 scale: there a block has it.
#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/layers/fp8_rows.cuh"
#include "cpp/kernels/layers/gate/plan.h"

namespace nbk::gate {
namespace {

using fp8_rows::Halves;

constexpr int kThreads = 256;
constexpr int kMostRowThreads = 1024;
// A launch of this many rows fills the card with small blocks, which wait less at their barrier.
constexpr int kManyRows = 512;
// What a row's block keeps in shared memory between its passes. It computes the rest twice.
constexpr int kMostKeptPieces = 46 * 1024 / Halves::kBytes;

struct Params {
  nbk_gate_plan plan;
  Divisor pieces;  // Of a row.
};

struct RowParams {
  nbk_gate_plan plan;
  int64_t first_row;
};

__device__ __forceinline__ int count_at(const nbk_gate_plan &plan, int64_t column) {
  return static_cast<int>(nbk_min(plan.columns - column, kPiece));
}

__device__ __forceinline__ Piece result(const nbk_gate_plan &plan, int64_t row, int64_t column) {
  const int count = count_at(plan, column);
  auto values = read_floats<kPiece>(plan.gate, nbk_address_in(&plan.gate, row, column), count);
  const auto up = read_floats<kPiece>(plan.up, nbk_address_in(&plan.up, row, column), count);
  const auto apply = [&](nbk_activation which) NBK_INLINE_LAMBDA {
#pragma unroll
    for (int i = 0; i < kPiece; ++i)
      values.of[i] = nbk_activate_pair(which, plan.limit, values.of[i], up.of[i]);
    return values;
  };
  // With no branch between them, the exponentials overlap.
  if (plan.activation == NBK_ACTIVATION_SILU) return apply(NBK_ACTIVATION_SILU);
  if (plan.activation == NBK_ACTIVATION_GELU_TANH) return apply(NBK_ACTIVATION_GELU_TANH);
  return apply(plan.activation);
}

__device__ __forceinline__ Halves rounded(const nbk_gate_plan &plan, int64_t row, int64_t column) {
  return fp8_rows::pack(plan.gate.dtype, result(plan, row, column), count_at(plan, column));
}

__global__ void __launch_bounds__(kThreads) gate_pieces(const __grid_constant__ Params params) {
  const nbk_gate_plan &plan = params.plan;
  allow_next_kernel();
  int64_t row = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int64_t column = params.pieces.split(row) * kPiece;
  wait_for_earlier_kernels();
  if (row >= plan.rows) return;
  write_floats(plan.out, nbk_address_in(&plan.out, row, column), count_at(plan, column),
               result(plan, row, column), NBK_OVERFLOW_NONFINITE);
}

// A row has the threads of whole groups, and those with no piece stay for the shuffles.
__global__ void __launch_bounds__(kThreads) gate_groups(const __grid_constant__ Params params) {
  const nbk_gate_plan &plan = params.plan;
  allow_next_kernel();
  int64_t row = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int64_t column = params.pieces.split(row) * kPiece;
  const bool has_piece = row < plan.rows && column < plan.columns;
  wait_for_earlier_kernels();
  const Halves halves = has_piece ? rounded(plan, row, column) : Halves{};
  const fp8_rows::Scale scale(
      fp8_rows::team_amax(fp8_rows::amax_of(plan.gate.dtype, halves), fp8_rows::kGroupLanes));
  if (has_piece) fp8_rows::write_piece(nbk_gate_fp8_row(&plan, row), column, halves, scale);
}

// A thread reads back only the pieces that it kept itself.
__global__ void __launch_bounds__(kMostRowThreads)
    gate_rows(const __grid_constant__ RowParams params) {
  const nbk_gate_plan &plan = params.plan;
  allow_next_kernel();
  const int64_t row = params.first_row + blockIdx.x;
  const auto kept = [](int64_t piece) -> uint4 & {
    return shared<uint4>(shared_memory() + static_cast<uint32_t>(piece) * sizeof(uint4));
  };
  wait_for_earlier_kernels();
  float amax = 0;
#pragma unroll 1
  for (int64_t piece = threadIdx.x; piece * kPiece < plan.columns; piece += blockDim.x) {
    const Halves halves = rounded(plan, row, piece * kPiece);
    amax = nbk_higher(amax, fp8_rows::amax_of(plan.gate.dtype, halves));
    if (piece < kMostKeptPieces)
      kept(piece) = {halves.words[0], halves.words[1], halves.words[2], halves.words[3]};
  }
  const fp8_rows::Scale scale(fp8_rows::block_amax(amax));
#pragma unroll 1
  for (int64_t piece = threadIdx.x; piece * kPiece < plan.columns; piece += blockDim.x) {
    Halves halves;
    if (__builtin_expect(piece < kMostKeptPieces, 1)) {
      halves.load(&kept(piece));
    } else {
      halves = rounded(plan, row, piece * kPiece);
    }
    fp8_rows::write_piece(nbk_gate_fp8_row(&plan, row), piece * kPiece, halves, scale);
  }
}

nbk_status launch_rows(const nbk_gate_plan &plan, const nbk_launch_context &context) {
  const int64_t pieces = nbk_div_ceil(plan.columns, kPiece);
  const int most_threads = plan.rows < kManyRows ? kMostRowThreads : kThreads;
  const auto threads = static_cast<int>(nbk_min(nbk_round_up(pieces, kWarp), most_threads));
  const int bytes = static_cast<int>(nbk_min(pieces, kMostKeptPieces)) * Halves::kBytes;
  for (int64_t done = 0; done < plan.rows; done += INT32_MAX) {
    NBK_TRY(launch(context, gate_rows, nbk_min(plan.rows - done, INT32_MAX), threads,
                   RowParams{plan, done}, bytes));
  }
  return NBK_OK;
}

}  // namespace
}  // namespace nbk::gate

nbk_status nbk_gate_cuda(const nbk_gate_plan *plan, const nbk_launch_context *context) {
  using namespace nbk;
  using namespace nbk::gate;
  const bool is_fp8 = plan->scales.data;
  if (is_fp8 && !plan->has_groups) return launch_rows(*plan, *context);
  const int64_t pieces =
      nbk_round_up(nbk_div_ceil(plan->columns, kPiece), is_fp8 ? fp8_rows::kGroupLanes : 1);
  return launch(*context, is_fp8 ? gate_groups : gate_pieces,
                nbk_div_ceil(plan->rows * pieces, kThreads), kThreads,
                Params{*plan, Divisor(pieces)});
}

nbk_status nbk_gate_cuda_load(nbk_queue queue) {
  NBK_TRY(nbk::preload(queue, nbk::gate::gate_pieces));
  NBK_TRY(nbk::preload(queue, nbk::gate::gate_groups));
  return nbk::preload(queue, nbk::gate::gate_rows);
}
