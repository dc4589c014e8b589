// Prepares x once, where every block of the matmul doing so would cost more than a launch.
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/matmul/gathered_piece.cuh"
#include "cpp/kernels/matmul/params.cuh"

namespace nbk::matmul {
namespace {

constexpr int kThreads = 512;

struct Preparation {
  RmsInput input;
  nbk_rows out;
  int32_t slots;
  const int32_t *column_of_slot[2];  // Of both matrices, or twice of the one.
  nbk_faults faults;
};

// A block for each token.
template <nbk_dtype kX>
__global__ void __launch_bounds__(kThreads) prepare(const __grid_constant__ Preparation params) {
  allow_next_kernel();
  const int first = static_cast<int>(threadIdx.x) * kPiece;
  for (int slot = first; slot < params.slots; slot += kThreads * kPiece) {
    if (params.column_of_slot[0]) prefetch(params.column_of_slot[0] + slot);
    if (params.input.norm.data && slot < params.input.columns)
      prefetch(nbk_address_in(&params.input.norm, 0, slot));
  }
  wait_for_earlier_kernels();
  const int64_t token = blockIdx.x;
  const RmsInput &input = params.input;
  const auto read = [&](const nbk_rows &rows, int64_t row, int column) {
    return read_floats<kPiece>(rows, nbk_address_in(&rows, row, column), input.columns - column);
  };
  float inverse = 1;
  if (input.norm.data) {
    if (threadIdx.x < NBK_RMS_PARTIALS * kWarp) {
      sum_squares(input.columns, warp_index(), shared_memory(),
                  [&](int column) { return read(input.x, token, column); });
    }
    __syncthreads();
    inverse = inverse_rms(input, shared_memory());
  }
  for (int slot = first; slot < params.slots; slot += kThreads * kPiece) {
    *reinterpret_cast<uint4 *>(nbk_address_in(&params.out, token, slot)) =
        params.column_of_slot[0]
            ? gathered_piece<kX>(input, params.column_of_slot, params.faults, token, slot, inverse)
            : normalise<kX>(read(input.x, token, slot), inverse, read(input.norm, 0, slot),
                            input.columns - slot);
  }
}

constexpr Kernel<Preparation> kF16Kernel = prepare<NBK_F16>;
constexpr Kernel<Preparation> kBf16Kernel = prepare<NBK_BF16>;

}  // namespace

nbk_status prepare_x(const nbk_matmul_plan &plan, const nbk_launch_context &context,
                     Params &params) {
  const int32_t slots = plan.layout.k_tiles * plan.layout.tile_k;
  auto *workspace = static_cast<uint8_t *>(context.workspace);
  workspace += -reinterpret_cast<uintptr_t>(workspace) % 16;
  const nbk_rows to = {workspace, int64_t{slots} * 2, 2, plan.x.dtype, true};
  Preparation own = {params.input,
                     to,
                     slots,
                     {plan.matrix[0].column_of_slot, plan.matrix[plan.matrices - 1].column_of_slot},
                     plan.faults};
  params.input = {to, {}, slots, 0, 0};
  for (int64_t done = 0; done < plan.tokens; done += INT32_MAX) {
    own.input.x.data = nbk_address_in(&plan.x, done, 0);
    own.out.data = nbk_address_in(&to, done, 0);
    NBK_TRY(launch(context, plan.x.dtype == NBK_F16 ? kF16Kernel : kBf16Kernel,
                   nbk_min(plan.tokens - done, INT32_MAX), kThreads, own, NBK_RMS_PARTIALS * 4));
  }
  return NBK_OK;
}

nbk_status load_prepare_x(nbk_queue queue) {
  NBK_TRY(preload(queue, kF16Kernel));
  return preload(queue, kBf16Kernel);
}

}  // namespace nbk::matmul
