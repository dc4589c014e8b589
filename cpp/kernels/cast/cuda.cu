// Picks the kernel family for a cast.
#include "cpp/kernels/cast/variant.cuh"

namespace nbk::cast {
namespace {

constexpr Variant kNoVariant = -1;

bool is_aligned(const void *data, nbk_format format) {
  return reinterpret_cast<uintptr_t>(data) * 8 % format.bits == 0;
}

Variant find_variant(const nbk_cast_plan &plan) {
#define NBK_FORMATS_OF(from, to) {NBK_##from, NBK_##to},
  constexpr nbk_dtype kPairs[][2] = {NBK_CAST_VARIANTS(NBK_FORMATS_OF)};
#undef NBK_FORMATS_OF
  if (plan.walk.axes[0].step.out != 1 || !is_aligned(plan.in, plan.from) ||
      !is_aligned(plan.out, plan.to)) {
    return kNoVariant;
  }
  for (const auto &pair : kPairs) {
    if (pair[0] == plan.from.dtype && pair[1] == plan.to.dtype) {
      return static_cast<Variant>(&pair - kPairs);
    }
  }
  return kNoVariant;
}

}  // namespace
}  // namespace nbk::cast

nbk_status nbk_cast_cuda(const nbk_cast_plan *plan, const nbk_site *site) {
  using namespace nbk::cast;
  const Variant variant = find_variant(*plan);
  if (variant == kNoVariant) return launch_general(*plan, *site);
  if (plan->transposed_axis != 0) return launch_tiles(*plan, variant, *site);
  return launch_rows(*plan, variant, *site);
}

nbk_status nbk_cast_cuda_load(nbk_queue queue) {
  NBK_TRY(nbk::cast::preload_rows(queue));
  NBK_TRY(nbk::cast::preload_tiles(queue));
  return nbk::cast::preload_general(queue);
}
