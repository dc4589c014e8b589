// Chooses attention's kernels. All give a token the same bits.
#include "cpp/kernels/attention/decode/variant.cuh"
#include "cpp/kernels/attention/sm90a/variant.cuh"
#include "cpp/kernels/attention/tiled/variant.cuh"

namespace nbk::attention {
namespace {

// clang-format off
const Variant<Params> *const kDecode[] = {
    NBK_IF_SM90A(&sm90a::kNarrowVariant, )  // The largest heads, on Hopper.
    &decode::kVariant,
};
const Variant<Params> *const kTiled[] = {
    NBK_IF_SM90A(&sm90a::kNarrowVariant, )  // Few rows of the largest heads, on Hopper.
    NBK_IF_SM90A(&sm90a::kVariant, )        // Any call, on Hopper.
    &tiled::kVariant,                       // The same on any card.
};
// clang-format on

// To keep the memory busy, the decode kernel needs two blocks on each multiprocessor, and the tiled
// one with TMA only one. So a batch with about one work tile for each must be split for the first
// and not for the second, and with over 8 rows the partials cost more than the slower start.
bool avoids_dear_split(const Params &params, const nbk_gpu &gpu) {
  constexpr int kLong = 2048;
  const nbk_attention_plan &plan = params.plan;
  const int64_t work_tiles = plan.table.batch * plan.k.heads;
  const bool has_tma = NBK_IF_SM90A(gpu.architecture == 90 ||) false;
  return has_tma && params.kv[0].scaling == Scaling::kNone && params.key_size == 128 &&
         plan.k.page_size % 16 == 0 && nbk_min(plan.longest, plan.sliding_window) >= kLong &&
         plan.tokens_each * plan.gqa_ratio > 8 && work_tiles <= gpu.multiprocessors &&
         work_tiles * 6 >= int64_t{gpu.multiprocessors} * 5;
}

// Query counts are on the device, so a mixed batch has both kernels, and each picks its requests.
nbk_status attend(const Params &params, const nbk_launch_context &context, const nbk_gpu &gpu) {
  const nbk_attention_plan &plan = params.plan;
  if (!decode::kVariant.supports(params, gpu) || avoids_dear_split(params, gpu))
    return dispatch(kTiled, params, context);
  const int few = decode::most_queries(params);
  if (plan.tokens_each || plan.table.batch == 1) {
    const int each = plan.tokens_each ? plan.tokens_each : plan.tokens;
    return each <= few ? dispatch(kDecode, params, context) : dispatch(kTiled, params, context);
  }
  // Most likely these are all decodes, which a second launch would slow.
  if (plan.tokens <= nbk_max(plan.table.batch, few)) return dispatch(kDecode, params, context);
  Params part = params;
  const int half = params.share.partials / 2;
  part.share = {few + 1, INT32_MAX, 0, half};
  NBK_TRY(dispatch(kTiled, part, context));
  part.share = {1, few, half, half};
  return dispatch(kDecode, part, context);
}

}  // namespace
}  // namespace nbk::attention

nbk_status nbk_attention_cuda(const nbk_attention_plan *plan, const nbk_launch_context *context) {
  nbk_gpu gpu;
  NBK_TRY(nbk_runtime_gpu(context->queue, &gpu));
  const nbk::attention::Params params = nbk::attention::make_params(*plan, *context, gpu);
  NBK_TRY(nbk::attention::attend(params, *context, gpu));
  return nbk::attention::launch_merge_splits(params, *context);
}

nbk_status nbk_attention_cuda_load(nbk_queue queue) {
  NBK_TRY(nbk::load_variants(nbk::attention::kTiled, queue));
  NBK_TRY(nbk::attention::decode::kVariant.load(queue));
  return nbk::attention::load_merge_splits(queue);
}
