// The delta rule's kernels. See README.md.
#include "cpp/kernels/common/device/ptx/cluster.cuh"
#include "cpp/kernels/recurrent/delta/producer.cuh"
#include "cpp/kernels/recurrent/delta/state.cuh"
#include "cpp/kernels/recurrent/delta/tail.cuh"
#include "cpp/kernels/recurrent/span.cuh"

namespace nbk::delta {
namespace {

constexpr int kManyTokens = 16;  // For each request, on average.
constexpr int kLargestCluster = 8;
constexpr int kLine = 128;

// Before the wait, asks L2 for all that the first token needs. The slot may be stale, and so is
// only a hint.
__device__ __forceinline__ void prefetch_inputs(const nbk_delta_plan &plan, const Band &band) {
  const int role = warp_index();
  const int lane = lane_index();
  const nbk_part &slots = plan.batch.start_slots.part;
  const uint8_t *at =
      slots.data + (slots.start + band.request * slots.step) * slots.format.bits / 8;
  const int slot = is_natural(at, 32) ? __ldcg(reinterpret_cast<const int *>(at)) : -1;
  const bool has_state = slot >= 0 && slot < plan.batch.slots;
  if (role == kGates) {
    if (plan.a_log.data) prefetch(nbk_address_in(&plan.a_log, 0, band.head));
    if (plan.dt_bias.data) prefetch(nbk_address_in(&plan.dt_bias, band.head, 0));
    if (plan.norm_weight.data) prefetch(nbk_address_in(&plan.norm_weight, 0, band.first_row));
  } else if (plan.conv.width > 0) {
    const Source source(plan, band, role);
    const int column = source.first + lane / 4 * 16;
    const nbk_rows state = nbk_matrix_at(&plan.conv.states, slot);
    if (column < source.end) {
      prefetch(nbk_address_in(&plan.conv.weight, source.channel + column, 0));
      if (has_state && lane % 4 < plan.conv.width - 1)
        prefetch(nbk_address_in(&state, lane % 4, source.channel + column));
    }
  }
  const nbk_rows state = nbk_delta_state(&plan, slot, band.head);
  const int row = band.first_row + role * kWarpRows + lane / 4;
  const int column = lane % 4 * (kLine / 4);
  if (has_state && row < plan.v_size && column < plan.k_size)
    prefetch(nbk_address_in(&state, row, column));
}

// A cluster has all blocks of one request and K head.
__device__ __forceinline__ void finish_in_cluster([[maybe_unused]] const Params &params,
                                                  [[maybe_unused]] const Band &band,
                                                  [[maybe_unused]] nbk_span span) {
#if __CUDA_ARCH__ >= 900
  const nbk_delta_plan &plan = params.plan;
  const int norms = plan.norm_weight.data ? span.count * plan.gva_ratio : 0;
  __syncwarp();
  cluster_sync();
#pragma unroll 1
  for (int item = warp_index() * params.cluster_blocks + cluster_rank();
       item < norms + params.conv_pieces; item += kWarps * params.cluster_blocks) {
    if (item < norms) {
      uint32_t token = item;
      const auto within = static_cast<int>(params.gva_ratio.split(token));
      normalise_head(plan, span.first + static_cast<int>(token),
                     band.k_head * plan.gva_ratio + within);
    } else {
      keep_conv_piece(plan, band.request, span, band.k_head, item - norms);
    }
  }
#endif
}

template <class Config>
__global__ void __launch_bounds__(Config::kThreads, Config::kBlocks)
    run_recurrence(const __grid_constant__ Params params) {
  const nbk_delta_plan &plan = params.plan;
  const Band band(params);
  const int warp = warp_index();
  allow_next_kernel();
  if (kCanOverlap && !Config::kIsPipelined && blockIdx.x < kMostWarmingBlocks)
    prefetch_inputs(plan, band);
  wait_for_earlier_kernels();
  const nbk_span span = nbk_find_span(&plan.batch, band.request);
  if (!span.is_request || span.count == 0) return;
  const int end = span.first + span.count;
  const int64_t slot = nbk_start_slot(&plan.batch, band.request);
  // A stage is full at one barrier, and free again at the next.
  const auto sync = [] {
    __syncwarp();
    sync_first_warps(Config::kThreads / kWarp);
  };
  if (Config::kIsPipelined && warp >= kWarps)
    return produce<Config>(plan, band, warp - kWarps, span, slot, span.first, end, sync);

  State<Config> state(plan, band);
  state.load(slot);
  int stage = 0;
#pragma unroll 1
  for (int first = span.first; first < end; first += Config::kChunk) {
    if constexpr (!Config::kIsPipelined) {
      if (first > span.first) sync();
      produce<Config>(plan, band, warp, span, slot, first, end, [] {});
    }
    sync();
    state.advance(stage, first, min(end - first, Config::kChunk));
    stage = (stage + 1) % Config::kStages;
  }
  state.store(nbk_final_slot(&plan.batch, band.request));
  if (!Config::kIsPipelined && params.cluster_blocks) finish_in_cluster(params, band, span);
}

struct TailParams {
  Params params;
  Divisor conv_pieces;
  Divisor k_heads;
  int64_t conv_items;
  int64_t items;
};

// A warp for each piece of the convolution's states, and then for each head of each token.
__global__ void __launch_bounds__(kWarps *kWarp, 8)
    run_tail(const __grid_constant__ TailParams task) {
  const nbk_delta_plan &plan = task.params.plan;
  allow_next_kernel();
  wait_for_earlier_kernels();
#pragma unroll 1
  for (int64_t item = int64_t{blockIdx.x} * kWarps + warp_index(); item < task.items;
       item += int64_t{gridDim.x} * kWarps) {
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
    const auto head = static_cast<int>(task.params.v_heads.split(token));
    const nbk_span span = plan.batch.query_starts.part.data
                              ? span_of(plan.batch, static_cast<int>(token))
                              : nbk_span{0, 0, true, false};
    if (!span.is_request) {
      const nbk_rows out = nbk_rows_across(&plan.out, head);
      for (int column = lane_index(); column < plan.v_size; column += kWarp)
        nbk_set_float_in(&out, token, column, nbk_filler(&plan.batch, span),
                         NBK_OVERFLOW_NONFINITE);
    } else if (plan.norm_weight.data) {
      normalise_head(plan, static_cast<int>(token), head);
    }
  }
}

nbk_status launch_tail(const Params &params, const nbk_launch_context &context) {
  const nbk_delta_plan &plan = params.plan;
  const bool has_rows = plan.norm_weight.data || plan.batch.query_starts.part.data;
  const int64_t conv_items = int64_t{plan.batch.requests} * plan.k_heads * params.conv_pieces;
  const int64_t items = conv_items + (has_rows ? int64_t{plan.batch.tokens} * plan.v_heads : 0);
  if (items == 0) return NBK_OK;
  const TailParams task = {params, Divisor(nbk_max(params.conv_pieces, 1)), Divisor(plan.k_heads),
                           conv_items, items};
  nbk_resources resources;
  NBK_TRY(find_resources(context.queue, run_tail, NBK_FAVOUR_SHARED, &resources));
  return launch(context, run_tail, nbk_min(nbk_div_ceil(items, kWarps), INT32_MAX), kWarps * kWarp,
                task);
}

template <class Config>
nbk_status launch_as(const nbk_delta_plan &plan, const nbk_launch_context &context) {
  const nbk_batch_plan &batch = plan.batch;
  nbk_resources resources;
  NBK_TRY(find_resources(context.queue, run_recurrence<Config>, NBK_FAVOUR_SHARED, &resources));
  const int bands = nbk_div_ceil(plan.v_size, kBandRows);
  const int64_t each = int64_t{plan.v_heads} * bands;
  Params params = {plan,
                   Divisor(bands),
                   Divisor(plan.v_heads),
                   Divisor(plan.gva_ratio),
                   0,
                   count_conv_pieces(plan),
                   0};
  // A launch matters only while all blocks are resident at once. Padding needs the tail's grid.
  if (!Config::kIsPipelined && resources.architecture >= 90 && !batch.query_starts.part.data &&
      plan.gva_ratio * bands <= kLargestCluster &&
      batch.requests * each <= int64_t{resources.multiprocessors} * Config::kBlocks)
    params.cluster_blocks = plan.gva_ratio * bands;
  for (int64_t done = 0; done < batch.requests; done += INT32_MAX / each) {
    params.first_request = static_cast<int32_t>(done);
    NBK_TRY(launch(context, run_recurrence<Config>,
                   nbk_min(batch.requests - done, INT32_MAX / each) * each, Config::kThreads,
                   params, Config::shared_bytes(plan), nbk_max(params.cluster_blocks, 1)));
  }
  return params.cluster_blocks ? NBK_OK : launch_tail(params, context);
}

template <int kColumns>
nbk_status launch_for(const nbk_delta_plan &plan, const nbk_launch_context &context) {
  return plan.batch.tokens > int64_t{kManyTokens} * plan.batch.requests
             ? launch_as<Config<kColumns, true>>(plan, context)
             : launch_as<Config<kColumns, false>>(plan, context);
}

}  // namespace
}  // namespace nbk::delta

nbk_status nbk_delta_cuda(const nbk_delta_plan *plan, const nbk_launch_context *context) {
  using namespace nbk::delta;
  return plan->k_size <= 128 ? launch_for<128>(*plan, *context) : launch_for<256>(*plan, *context);
}

nbk_status nbk_delta_cuda_load(nbk_queue queue) {
  using namespace nbk;
  using namespace nbk::delta;
  nbk_resources resources;
  for (const Kernel<Params> kernel :
       {run_recurrence<Config<128, false>>, run_recurrence<Config<128, true>>,
        run_recurrence<Config<256, false>>, run_recurrence<Config<256, true>>})
    NBK_TRY(find_resources(queue, kernel, NBK_FAVOUR_SHARED, &resources));
  return find_resources(queue, run_tail, NBK_FAVOUR_SHARED, &resources);
}
