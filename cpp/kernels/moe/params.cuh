// What the kernels of a mixture of experts are given, and how each is launched.
#ifndef CPP_KERNELS_MOE_PARAMS_CUH
#define CPP_KERNELS_MOE_PARAMS_CUH

#include "cpp/kernels/matmul/tiled/params.cuh"
#include "cpp/kernels/moe/config.h"
#include "cpp/kernels/moe/route/plan.h"

namespace nbk::moe {

using matmul::tiled::Kind;

struct GroupedParams {
  const nbk_expert_tile *work;
  nbk_panels in;
  nbk_gpu_stack stack;
  bool is_up;     // It comes first, and writes h.
  bool is_mxfp4;  // With bf16 x. See mxfp4.cuh.
  nbk_panels h;
  nbk_rows y;
  nbk_rows bias[2];  // Of each half.
};

// Of the matmul's own, its mainloops read the layout, the codes' format and the ring.
struct Params : GroupedParams, matmul::tiled::Params {};

Kind kind_of(const nbk_gpu_stack &stack);

// For NBK_UP or NBK_DOWN, without what a config gives.
Params params_of(const nbk_moe_plan &plan, int which, int32_t architecture);

// What a variant that sorts has compiled.
struct Kernels {
  bool has_wgmma;
  int threads;
  Kernel<Params> (*find)(nbk_dtype x, Kind kind);
};

// `plan` is one chunk.
nbk_status launch_sort(const nbk_moe_plan &plan, const nbk_moe_config &config,
                       const nbk_launch_context &context);
nbk_status launch_remap(const nbk_moe_plan &plan, const nbk_moe_config &config,
                        const nbk_launch_context &context);
nbk_status launch_combine(const nbk_moe_plan &plan, const nbk_moe_config &config,
                          const nbk_launch_context &context);
nbk_status load_sort(nbk_queue queue);
nbk_status load_remap(nbk_queue queue);
nbk_status load_combine(nbk_queue queue);

nbk_status run(const Kernels &kernels, const nbk_moe_plan &plan, const nbk_launch_context &context);
nbk_status load(const Kernels &kernels, nbk_queue queue);

// The column of each slot.
__device__ __forceinline__ const int32_t *column_map(const nbk_gpu_stack &stack, int expert,
                                                     int half) {
  return reinterpret_cast<const int32_t *>(nbk_expert_header(&stack, expert, half) +
                                           stack.header.column_of_slot);
}

namespace direct {
extern const Variant<nbk_moe_plan> kVariant;

// Launches nothing unless the plan suits these kernels. If `route` has choices, they also do that.
nbk_status try_launch(const nbk_moe_plan &plan, const nbk_route_plan &route,
                      const nbk_launch_context &context, bool *is_taken);
}  // namespace direct
namespace decode {
extern const Variant<nbk_moe_plan> kVariant;
}
namespace sm90a {
extern const Variant<nbk_moe_plan> kVariant;
}

}  // namespace nbk::moe

#endif  // CPP_KERNELS_MOE_PARAMS_CUH
