// The variant on wgmma. Its kernels for f16 are in a file of their own, to compile side by side.
#include "cpp/kernels/moe/sm90a/kernel.cuh"

namespace nbk::moe::sm90a {
namespace {

constexpr Kernels kKernels = {true, kThreads, [](nbk_dtype x, Kind kind) {
                                return x == NBK_F16 ? kernel_of<NBK_F16>(kind)
                                                    : kernel_of<NBK_BF16>(kind);
                              }};

}  // namespace

constexpr Variant<nbk_moe_plan> kVariant = {
    [](const nbk_moe_plan &plan, const nbk_gpu &) { return nbk_has_many_tokens(&plan); },
    [](const nbk_moe_plan &plan, const nbk_launch_context &context) {
      return run(kKernels, plan, context);
    },
    [](nbk_queue queue) { return load(kKernels, queue); }, 90,
    [] { return reinterpret_cast<const void *>(kKernels.find(NBK_BF16, Kind::kPlain)); }};

}  // namespace nbk::moe::sm90a
