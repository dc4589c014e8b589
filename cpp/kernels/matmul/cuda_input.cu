// Prepares x once, where every block of the matmul doing so would cost more than a launch.
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/matmul/norm.cuh"

namespace nbk {
namespace {

constexpr int kThreads = 512;

struct Preparation {
  Input input;
  nbk_rows out;
  int32_t slots;
  const int32_t *column_of_slot[2];  // Of both matrices, or twice of the one.
  nbk_faults faults;
};

template <nbk_dtype kX>
__device__ __forceinline__ uint4 gathered_piece(const Preparation &job, int64_t token, int slot,
                                                float inverse) {
  const Input &input = job.input;
  Packet<32, kPiece> columns[2];
  for (int i = 0; i < 2; ++i) columns[i].load(job.column_of_slot[i] + slot);
  Piece values;
  Piece weights;
  bool differs = false;
  int count = 0;  // A group's padding is its last slots.
#pragma unroll
  for (int i = 0; i < kPiece; ++i) {
    const auto column = static_cast<int32_t>(columns[0].words[i]);
    differs |= columns[0].words[i] != columns[1].words[i];
    count += column >= 0;
    values.of[i] = read_float(nbk_address_in(&input.x, token, nbk_max(column, 0)), kX);
    weights.of[i] = 1;
  }
#pragma unroll
  for (int i = 0; i < kPiece && input.norm.data; ++i) {
    const int32_t column = nbk_max(static_cast<int32_t>(columns[0].words[i]), 0);
    weights.of[i] = read_float(nbk_address_in(&input.norm, 0, column), input.norm.dtype);
  }
  if (differs) nbk_report_fault(job.faults, NBK_BAD_GROUP);
  return normalise<kX>(values, differs ? NAN : inverse, weights, differs ? kPiece : count);
}

// A block for each token.
template <nbk_dtype kX>
__global__ void __launch_bounds__(kThreads) prepare(const __grid_constant__ Preparation job) {
  allow_next_kernel();
  const int first = static_cast<int>(threadIdx.x) * kPiece;
  for (int slot = first; slot < job.slots; slot += kThreads * kPiece) {
    if (job.column_of_slot[0]) prefetch(job.column_of_slot[0] + slot);
    if (job.input.norm.data && slot < job.input.columns)
      prefetch(nbk_address_in(&job.input.norm, 0, slot));
  }
  wait_for_earlier_kernels();
  const int64_t token = blockIdx.x;
  const Input &input = job.input;
  const auto read = [&](const nbk_rows &rows, int64_t row, int column) {
    return read_floats<kPiece>(rows, nbk_address_in(&rows, row, column), input.columns - column);
  };
  float inverse = 1;
  if (input.norm.data) {
    if (threadIdx.x < NBK_STRANDS * kWarp) {
      sum_squares(input.columns, warp_index(), shared_memory(),
                  [&](int column) { return read(input.x, token, column); });
    }
    __syncthreads();
    inverse = inverse_rms(input, shared_memory());
  }
  for (int slot = first; slot < job.slots; slot += kThreads * kPiece) {
    *reinterpret_cast<uint4 *>(nbk_address_in(&job.out, token, slot)) =
        job.column_of_slot[0] ? gathered_piece<kX>(job, token, slot, inverse)
                              : normalise<kX>(read(input.x, token, slot), inverse,
                                              read(input.norm, 0, slot), input.columns - slot);
  }
}

constexpr Kernel<Preparation> kF16Kernel = prepare<NBK_F16>;
constexpr Kernel<Preparation> kBf16Kernel = prepare<NBK_BF16>;

}  // namespace

nbk_status prepare_input(const nbk_matmul_plan &plan, const nbk_site &site, const nbk_rows &to) {
  Preparation job = {input_of(plan),
                     to,
                     plan.tiling.steps * plan.tiling.step,
                     {plan.matrix[0].column_of_slot, plan.matrix[plan.matrices - 1].column_of_slot},
                     plan.faults};
  for (int64_t done = 0; done < plan.tokens; done += INT32_MAX) {
    job.input.x.data = nbk_address_in(&plan.x, done, 0);
    job.out.data = nbk_address_in(&to, done, 0);
    NBK_TRY(launch(site, plan.x.dtype == NBK_F16 ? kF16Kernel : kBf16Kernel,
                   nbk_min(plan.tokens - done, INT32_MAX), kThreads, job, NBK_STRANDS * 4));
  }
  return NBK_OK;
}

nbk_status preload_prepare_input(nbk_queue queue) {
  NBK_TRY(preload(queue, kF16Kernel));
  return preload(queue, kBf16Kernel);
}

}  // namespace nbk
