// The variant on mma.sync. Its kernels for f16 are in a file of their own, to compile side by side.
#include "cpp/kernels/moe/decode/kernel.cuh"

namespace nbk::moe::decode {
namespace {

constexpr Kernels kKernels = {false, kThreads, [](nbk_dtype x, Kind kind) {
                                return x == NBK_F16 ? kernel_of<NBK_F16>(kind)
                                                    : kernel_of<NBK_BF16>(kind);
                              }};

}  // namespace

constexpr Variant<nbk_moe_plan> kVariant = {
    supports_all,
    [](const nbk_moe_plan &plan, const nbk_launch_context &context) {
      return run(kKernels, plan, context);
    },
    [](nbk_queue queue) { return load(kKernels, queue); }};

}  // namespace nbk::moe::decode
