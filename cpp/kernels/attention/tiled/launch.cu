// Lays out a tiled kernel's shared memory for a call, and launches it.
#include "cpp/kernels/attention/tiled/params.cuh"

namespace nbk::attention::tiled {
namespace {

void describe_copies(Params &params) {
  const int64_t sizes[] = {params.tail.head_bytes ? params.plan.k.data_size : params.key_size,
                           params.value_size};
  for (int i = 0; i < 2; ++i) {
    params.pieces[i] = static_cast<int>(sizes[i]) * bits_of(params.kv[i].codec) / 8 / kPiece;
  }
}

// A box is one line of 16 tokens, which must be in one page.
bool can_map(const Params &params, int operand) {
  const Array &codes = params.kv[operand].codes;
  const nbk_cache_layout &cache = params.plan.k;
  const auto is_pitch = [](int64_t step, int64_t count) {
    return count == 1 || (step > 0 && step < int64_t{1} << 40);
  };
  return codes.is_aligned && params.pieces[operand] % kLinePieces == 0 && !params.tail.head_bytes &&
         cache.pages > 0 && cache.page_size % kBoxTokens == 0 && cache.page_size <= INT32_MAX &&
         is_pitch(codes.page_step, cache.pages) && is_pitch(codes.token_step, cache.page_size) &&
         is_pitch(codes.head_step, cache.heads);
}

nbk_status map_codes(nbk_queue queue, Params &params) {
  params.has_maps = true;
  for (int i = 0; i < 2; ++i) {
    const Array &codes = params.kv[i].codes;
    const nbk_cache_layout &cache = params.plan.k;
    const auto size = [](int64_t value) { return static_cast<uint64_t>(value); };
    const auto pitch = [&](int64_t step) { return size(step > 0 ? step : codes.head_bytes); };
    const nbk_boxed_tensor tensor = {
        codes.data,
        1,
        4,
        {size(codes.head_bytes), size(cache.page_size), size(cache.heads), size(cache.pages)},
        {pitch(codes.token_step), pitch(codes.head_step), pitch(codes.page_step)},
        {kLine, kBoxTokens, 1, 1},
        kLine};
    NBK_TRY(nbk_runtime_tensor_map(queue, &tensor, &params.maps[i]));
  }
  const auto both = [&](Scaling scaling) {
    return params.kv[0].scaling == scaling && params.kv[1].scaling == scaling;
  };
  if (both(Scaling::kNone)) params.filling = Filling::kMappedHalves;
  if (both(Scaling::kHead) && params.kv[0].codec == Codec::kE4m3 &&
      params.kv[1].codec == Codec::kE4m3)
    params.filling = Filling::kMappedE4m3;
  return NBK_OK;
}

}  // namespace

nbk_status run(Finder find, const attention::Params &given, const nbk_launch_context &context) {
  const CompiledKernel compiled = find(given.key_size);
  nbk_resources card;
  NBK_TRY(find_resources(context.queue, compiled.kernel, NBK_FAVOUR_L1, &card));
  Params params = {};
  static_cast<attention::Params &>(params) = given;
  describe_copies(params);
  if (compiled.has_tma && can_map(params, 0) && can_map(params, 1))
    NBK_TRY(map_codes(context.queue, params));
  const nbk_attention_plan &plan = params.plan;
  const int64_t most_rows =
      int64_t{plan.tokens_each ? plan.tokens_each : plan.tokens} * plan.gqa_ratio;
  params.totals_at = params.query_terms * compiled.query_bytes;
  params.stages_at = params.totals_at + compiled.relay_bytes +
                     compiled.totals_bytes / (2 * most_rows <= compiled.rows ? 2 : 1);
  const bool has_factors =
      params.kv[0].scaling == Scaling::kToken || params.kv[1].scaling == Scaling::kToken;
  params.notes_bytes =
      has_factors ? compiled.notes_bytes : static_cast<int>(offsetof(StageNotes<64>, factors));
  params.is_simple = !has_factors && !params.adjusts_scores && params.query_terms == 1 &&
                     params.kv[0].is_bf16 == params.kv[1].is_bf16;
  const int room = card.shared_bytes - params.stages_at - static_cast<int>(sizeof(Control));
  params.stages = nbk_min(room / (compiled.stage_bytes + params.notes_bytes), kMostStages);
  if (params.stages < 1) {
    return NBK_FAIL(NBK_UNSUPPORTED, context.queue.op,
                    "the GPU has too little shared memory for heads of %d%s",
                    static_cast<int>(params.plan.k.head_size),
                    params.query_terms > 1 ? " with an f16 q and a bf16 K; give q in bf16" : "");
  }
  params.notes_at = params.stages_at + params.stages * compiled.stage_bytes;
  params.control_at = params.notes_at + params.stages * params.notes_bytes;
  const int64_t blocks = size_grid(params, compiled.rows, card.multiprocessors);
  return launch(context, compiled.kernel, blocks, compiled.threads, params,
                params.control_at + static_cast<int>(sizeof(Control)));
}

nbk_status load(Finder find, nbk_queue queue) {
  nbk_resources resources;
#define NBK_LOAD_SHAPE(key, value) \
  NBK_TRY(find_resources(queue, find(key).kernel, NBK_FAVOUR_L1, &resources));
  NBK_ATTENTION_SHAPES(NBK_LOAD_SHAPE)
#undef NBK_LOAD_SHAPE
  return NBK_OK;
}

}  // namespace nbk::attention::tiled
