// The kernels for any call: a block for each band of a state, and then the tail. See README.md.
#include "cpp/kernels/recurrent/delta/producer.cuh"
#include "cpp/kernels/recurrent/delta/state.cuh"
#include "cpp/kernels/recurrent/delta/tail.cuh"
#include "cpp/kernels/recurrent/span.cuh"

namespace nbk::delta {
namespace {

constexpr int kManyTokens = 16;  // For each request, on average.
constexpr int kTailWarps = 4;

// For a whole warp: takes the state through a chunk, and writes the warp's rows of o.
template <class Config, class State>
__device__ __forceinline__ void advance(const nbk_delta_plan &plan, const Band &band, State &state,
                                        int index, int first, int count) {
  auto &storage = Config::storage();
  const typename Config::Stage &stage = storage.stages[index];
  const auto query = [&](int token) NBK_INLINE_LAMBDA {
    state.query(stage.q[1 + token], storage.terms[State::own_row() / 4][1 + token]);
  };
  // Each step has the query of the token before. The first one's is of a spare row, and unused.
  const auto step = [&](auto has_channel_gates, int token) NBK_INLINE_LAMBDA {
    state.template step<has_channel_gates.value>(stage.k[token], stage.v[token], stage.gates[token],
                                                 storage.decays[index][token],
                                                 [&]() NBK_INLINE_LAMBDA { query(token - 1); });
  };
  // Unrolled further, this and the producers would not fit the instruction cache together.
  const bool is_usual = Config::kIsPipelined && Config::kColumns == 128 &&
                        count == Config::kChunk && !stage.keepers && !plan.has_channel_gates;
  if (is_usual) {
#pragma unroll 8
    for (int token = 0; token < Config::kChunk; ++token) step(std::false_type{}, token);
  }
  const uint32_t keepers = stage.keepers;
#pragma unroll 1
  for (int token = is_usual ? count : 0; token < count;) {
    const int kept = __ffs(static_cast<int>(keepers >> token));
    const int end = kept ? token + kept : count;
    if (plan.has_channel_gates) {
#pragma unroll 1
      for (; token < end; ++token) step(std::true_type{}, token);
    } else {
#pragma unroll 1
      for (; token < end; ++token) step(std::false_type{}, token);
    }
    if (kept) state.store(stage.kept_slots[end - 1]);
  }
  query(count - 1);
  __syncwarp();
  // A lane adds up two rows of one token.
  constexpr int kPairs = kBandRows / Config::kConsumers / 2;
  const int token = lane_index() / kPairs;
  const int pair = static_cast<int>(threadIdx.x) / kWarp * kPairs + lane_index() % kPairs;
  const int row = band.first_row + 2 * pair;
  if (token < count && row < plan.v_size) {
    const nbk_rows out = nbk_rows_across(&plan.out, band.head);
    write_floats(out, nbk_address_in(&out, first + token, row), plan.v_size - row,
                 sum_of(storage.terms[pair / 2][1 + token].of[pair % 2]), NBK_OVERFLOW_NONFINITE);
  }
  __syncwarp();
}

template <class Config>
__global__ void __launch_bounds__(Config::kWarps *kWarp, Config::kBlocks)
    run_recurrence(const __grid_constant__ Params params) {
  const nbk_delta_plan &plan = params.plan;
  const Band band(params);
  const int warp = warp_index();
  allow_next_kernel();
  wait_for_earlier_kernels();
  const nbk_span span = nbk_find_span(&plan.batch, band.request);
  if (!span.is_request || span.count == 0) return;
  const int end = span.first + span.count;
  const int64_t slot = nbk_start_slot(&plan.batch, band.request);
  // A stage is full at one barrier, and free again at the next.
  const auto sync = [] {
    __syncwarp();
    sync_first_warps(Config::kWarps);
  };
  if (Config::kIsPipelined && warp >= Config::kConsumers)
    return produce<Config>(plan, band, warp - Config::kConsumers, span, slot, span.first, end,
                           sync);

  State<Config::kColumns, Config::kLaneRows> state(plan, band.head, band.first_row);
  state.load(slot);
  int stage = 0;
#pragma unroll 1
  for (int first = span.first; first < end; first += Config::kChunk) {
    if constexpr (!Config::kIsPipelined) {
      if (first > span.first) sync();
      produce<Config>(plan, band, warp, span, slot, first, end, [] {});
    }
    sync();
    advance<Config>(plan, band, state, stage, first, min(end - first, Config::kChunk));
    stage = (stage + 1) % Config::kStages;
  }
  state.store(nbk_final_slot(&plan.batch, band.request));
}

struct TailParams {
  nbk_delta_plan plan;
  Divisor conv_pieces;
  Divisor k_heads;
  Divisor head_groups;  // Of a token.
  int64_t conv_items;
  int64_t items;
};

// A warp for each piece of the convolution's states, and then for each kTailHeads of a token.
__global__ void __launch_bounds__(kTailWarps *kWarp, 8)
    run_tail(const __grid_constant__ TailParams task) {
  const nbk_delta_plan &plan = task.plan;
  allow_next_kernel();
  wait_for_earlier_kernels();
#pragma unroll 1
  for (int64_t item = int64_t{blockIdx.x} * kTailWarps + warp_index(); item < task.items;
       item += int64_t{gridDim.x} * kTailWarps) {
    if (item < task.conv_items) {
      int64_t request = item;
      const auto piece = static_cast<int>(task.conv_pieces.split(request));
      const auto k_head = static_cast<int>(task.k_heads.split(request));
      const nbk_span span = nbk_find_span(&plan.batch, static_cast<int>(request));
      if (span.is_request && span.count > 0)
        keep_conv_piece(plan, static_cast<int>(request), span, k_head, piece);
      continue;
    }
    int64_t token = item - task.conv_items;
    const int first = static_cast<int>(task.head_groups.split(token)) * kTailHeads;
    const int end = min(first + kTailHeads, plan.v_heads);
    const nbk_span span = plan.batch.query_starts.part.data
                              ? span_of(plan.batch, static_cast<int>(token))
                              : nbk_span{0, 0, true, false};
    if (!span.is_request) {
      fill_heads(plan, static_cast<int>(token), first, end, nbk_filler(&plan.batch, span));
    } else if (plan.norm_weight.data) {
      normalise_heads(plan, static_cast<int>(token), first, end);
    }
  }
}

nbk_status launch_tail(const nbk_delta_plan &plan, const nbk_launch_context &context) {
  const bool has_rows = plan.norm_weight.data || plan.batch.query_starts.part.data;
  const int pieces = count_conv_pieces(plan);
  const int64_t conv_items = int64_t{plan.batch.requests} * plan.k_heads * pieces;
  const int64_t head_groups = nbk_div_ceil(plan.v_heads, kTailHeads);
  const int64_t items = conv_items + (has_rows ? plan.batch.tokens * head_groups : 0);
  if (items == 0) return NBK_OK;
  const TailParams task = {
      plan, Divisor(nbk_max(pieces, 1)), Divisor(plan.k_heads), Divisor(head_groups), conv_items,
      items};
  nbk_resources resources;
  NBK_TRY(find_resources(context.queue, run_tail, NBK_FAVOUR_SHARED, &resources));
  return launch(context, run_tail, nbk_min(nbk_div_ceil(items, kTailWarps), INT32_MAX),
                kTailWarps * kWarp, task);
}

template <class Config>
nbk_status launch_as(const nbk_delta_plan &plan, const nbk_launch_context &context) {
  const nbk_batch_plan &batch = plan.batch;
  nbk_resources resources;
  NBK_TRY(find_resources(context.queue, run_recurrence<Config>, NBK_FAVOUR_SHARED, &resources));
  const int bands = nbk_div_ceil(plan.v_size, kBandRows);
  const int64_t each = int64_t{plan.v_heads} * bands;
  Params params = {plan, Divisor(bands), Divisor(plan.v_heads), Divisor(plan.gva_ratio), 0};
  for (int64_t done = 0; done < batch.requests; done += INT32_MAX / each) {
    params.first_request = static_cast<int32_t>(done);
    NBK_TRY(launch(context, run_recurrence<Config>,
                   nbk_min(batch.requests - done, INT32_MAX / each) * each, Config::kWarps * kWarp,
                   params, Config::shared_bytes(plan)));
  }
  return launch_tail(plan, context);
}

template <int kColumns>
nbk_status launch_for(const nbk_delta_plan &plan, const nbk_launch_context &context) {
  // A producer has no registers for its part of a chunk in f32.
  return plan.batch.tokens > int64_t{kManyTokens} * plan.batch.requests &&
                 plan.q.rows.dtype != NBK_F32
             ? launch_as<Config<kColumns, true>>(plan, context)
             : launch_as<Config<kColumns, false>>(plan, context);
}

nbk_status launch_bands(const nbk_delta_plan &plan, const nbk_launch_context &context) {
  return plan.k_size <= 128 ? launch_for<128>(plan, context) : launch_for<256>(plan, context);
}

nbk_status load(nbk_queue queue) {
  nbk_resources resources;
  for (const Kernel<Params> kernel :
       {run_recurrence<Config<128, false>>, run_recurrence<Config<128, true>>,
        run_recurrence<Config<256, false>>, run_recurrence<Config<256, true>>})
    NBK_TRY(find_resources(queue, kernel, NBK_FAVOUR_SHARED, &resources));
  return find_resources(queue, run_tail, NBK_FAVOUR_SHARED, &resources);
}

}  // namespace

const Variant<nbk_delta_plan> kBands = {supports_all, launch_bands, load};

}  // namespace nbk::delta
