// Puts each row of h in the order of its expert's slots, for a second matmul with a column map.
#include "cpp/kernels/matmul/gathered_piece.cuh"
#include "cpp/kernels/moe/params.cuh"

namespace nbk::moe {
namespace {

constexpr int kThreads = 128;

struct Remapping {
  const nbk_term *terms;
  RmsInput h;
  nbk_panels to;
  nbk_gpu_stack stack;
  nbk_faults faults;
};

// A block for each pair.
template <nbk_dtype kX>
__global__ void __launch_bounds__(kThreads) remap(const __grid_constant__ Remapping params) {
  allow_next_kernel();
  wait_for_earlier_kernels();
  const nbk_term term = params.terms[blockIdx.x];
  if (term.row < 0) return;
  const int32_t *map = column_map(params.stack, term.expert, 0);
  const int slots = params.stack.layout.k_tiles * params.stack.layout.tile_k;
  for (auto slot = static_cast<int>(threadIdx.x) * kPiece; slot < slots;
       slot += kThreads * kPiece) {
    *reinterpret_cast<uint4 *>(nbk_address_in_panels(&params.to, term.row, slot)) =
        matmul::gathered_piece<kX>(params.h, {map, map}, params.faults, term.row, slot, 1);
  }
}

constexpr Kernel<Remapping> kF16Kernel = remap<NBK_F16>;
constexpr Kernel<Remapping> kBf16Kernel = remap<NBK_BF16>;

}  // namespace

nbk_status launch_remap(const nbk_moe_plan &plan, const nbk_moe_config &config,
                        const nbk_launch_context &context) {
  const nbk_rows h = {config.h.data, config.h.pitch, 2, plan.x.dtype, true};
  const Remapping params = {config.terms, RmsInput::of(h, {}, plan.down.columns, 0),
                            config.of[NBK_DOWN].in, plan.down, plan.faults};
  return launch(context, plan.x.dtype == NBK_F16 ? kF16Kernel : kBf16Kernel,
                plan.tokens * nbk_pairs_per_token(&plan), kThreads, params);
}

nbk_status load_remap(nbk_queue queue) {
  NBK_TRY(preload(queue, kF16Kernel));
  return preload(queue, kBf16Kernel);
}

}  // namespace nbk::moe
