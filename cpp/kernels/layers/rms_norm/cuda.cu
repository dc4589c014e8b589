// The norm for any formats, strides and size, and the choice between it and the one in registers.
// A block has a row, which it reads again for each step. A thread writes only the pieces that it
// alone reads, and only in the last step, so the op works in place.
#include "cpp/kernels/layers/rms_norm/cuda.cuh"

namespace nbk::rms_norm {
namespace {

struct Params {
  nbk_rms_norm_plan plan;
  float per_column;
  int64_t first_row;
};

class Row {
 public:
  __device__ Row(const nbk_rms_norm_plan &plan, int64_t index)
      : plan_(plan), row_(nbk_find_norm_row(&plan, index)) {}

  __device__ __forceinline__ void find_statistics(float per_column) {
    if (plan_.formula.subtracts_mean) {
      float sum = 0;
      for_own_pieces([&](int column) {
        for (const float value : input(column).of) sum += value;
      });
      mean_ = block_sum<kValues>(sum) / static_cast<float>(plan_.columns);
    }
    float squares = 0;
    for_own_pieces([&](int column) {
      for (const float value : centred(input(column), column).of)
        squares = fmaf(value, value, squares);
    });
    inverse_ = inverse_root(block_sum<kSquares>(squares), per_column, plan_.formula.epsilon);
  }

  __device__ __forceinline__ void write_outputs() const {
    const nbk_fp8_row fp8 = nbk_norm_fp8_row(&plan_, &row_);
    const auto rounded = [&](const Piece &values, int column) {
      return fp8_rows::pack(fp8.rounding, values, plan_.columns - column);
    };
    float amax = 0;
    if (fp8.scales.data && !fp8.has_groups) {
      for_own_pieces([&](int column) {
        const auto halves = rounded(result(input(column), column), column);
        amax = nbk_higher(amax, fp8_rows::amax_of(fp8.rounding, halves));
      });
      amax = fp8_rows::block_amax(amax);
    }
    for_own_pieces([&](int column) {
      const Piece sum = input(column);
      const Piece values = result(sum, column);
      if (row_.of[NBK_NORM_SUM].data) write(row_.of[NBK_NORM_SUM], column, sum);
      if (!fp8.scales.data) return write(row_.of[NBK_NORM_OUT], column, values);
      const auto halves = rounded(values, column);
      if (fp8.has_groups)
        amax = fp8_rows::team_amax(fp8_rows::amax_of(fp8.rounding, halves), fp8_rows::kGroupLanes);
      fp8_rows::write_piece(fp8, column, halves, fp8_rows::Scale(amax));
    });
  }

 private:
  // A warp stays together, so some of its lanes may be past the row's end.
  template <class Action>
  __device__ __forceinline__ void for_own_pieces(Action action) const {
#pragma unroll 1
    for (int run = warp_index() * kRun; run < plan_.columns; run += kSweep)
      action(run + lane_index() * kPiece);
  }

  // Zeros past the end, and for an absent view.
  __device__ __forceinline__ Piece read(const nbk_rows &rows, int column) const {
    if (!rows.data || column >= plan_.columns) return {};
    return read_floats<kPiece>(rows, nbk_address_in(&rows, 0, column), plan_.columns - column);
  }

  __device__ __forceinline__ void write(const nbk_rows &rows, int column,
                                        const Piece &values) const {
    if (column >= plan_.columns) return;
    write_floats(rows, nbk_address_in(&rows, 0, column), plan_.columns - column, values,
                 NBK_OVERFLOW_NONFINITE);
  }

  __device__ __forceinline__ Piece input(int column) const {
    Piece values = read(row_.of[NBK_NORM_X], column);
    if (!plan_.formula.adds_first) return values;
    const Piece residual = read(row_.of[NBK_NORM_RESIDUAL], column);
#pragma unroll
    for (int i = 0; i < kPiece; ++i)
      values.of[i] = nbk_add_residual(&plan_, values.of[i], residual.of[i]);
    return values;
  }

  __device__ __forceinline__ Piece centred(Piece values, int column) const {
#pragma unroll
    for (int i = 0; i < kPiece; ++i)
      values.of[i] = column + i < plan_.columns ? values.of[i] - mean_ : 0.0F;
    return values;
  }

  __device__ __forceinline__ Piece result(const Piece &sum, int column) const {
    Piece values = centred(sum, column);
    multiply(values, inverse_);
    weigh(values, read(plan_.weight, column), plan_.formula.weight_offset);
    if (plan_.bias.data) add(values, read(plan_.bias, column));
    if (plan_.formula.adds_last) add(values, read(row_.of[NBK_NORM_RESIDUAL], column));
    multiply(values, plan_.formula.scale);
    return values;
  }

  const nbk_rms_norm_plan &plan_;
  nbk_norm_row row_;
  float mean_ = 0;
  float inverse_ = 0;
};

__global__ void __launch_bounds__(kMostThreads)
    normalise_rows(const __grid_constant__ Params params) {
  allow_next_kernel();
  Row row(params.plan, params.first_row + blockIdx.x);
  wait_for_earlier_kernels();
  row.find_statistics(params.per_column);
  row.write_outputs();
}

constexpr Kernel<Params> kKernel = normalise_rows;

}  // namespace
}  // namespace nbk::rms_norm

nbk_status nbk_rms_norm_cuda(const nbk_rms_norm_plan *plan, const nbk_launch_context *context) {
  using namespace nbk;
  using namespace nbk::rms_norm;
  if (fits_registers(*plan)) return launch_in_registers(*plan, *context);
  for (int64_t done = 0; done < plan->rows; done += INT32_MAX) {
    NBK_TRY(launch(*context, kKernel, nbk_min(plan->rows - done, INT32_MAX),
                   threads_for(plan->columns),
                   Params{*plan, 1.0F / static_cast<float>(plan->columns), done}));
  }
  return NBK_OK;
}

nbk_status nbk_rms_norm_cuda_load(nbk_queue queue) {
  NBK_TRY(nbk::rms_norm::preload_in_registers(queue));
  return nbk::preload(queue, nbk::rms_norm::kKernel);
}
