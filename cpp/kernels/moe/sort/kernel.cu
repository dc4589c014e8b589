// The sort: from the ids to the sorted rows of x, each pair's term, and both lists of work tiles.
#include "cpp/kernels/moe/sort/count.cuh"
#include "cpp/kernels/moe/sort/gather.cuh"
#include "cpp/kernels/moe/sort/schedule.cuh"

namespace nbk::moe {
namespace sort {
namespace {

constexpr int kListingWarps = 2;    // For each list: the last ones, which have the least of x.
constexpr int kFewestBlocks = 128;  // That many tokens are spread over, to bound a block's share.
constexpr int kMostCounts = 8192;

template <nbk_dtype kX>
__global__ void __launch_bounds__(kThreads, 2) sort_pairs(const __grid_constant__ Params params) {
  allow_next_kernel();
  const OwnTokens own(params);
  const int warp = warp_index();
  const auto thread = static_cast<int>(threadIdx.x);
  const RmsInput &input = params.input;
  if (own.count > 0 && input.norm.data && thread * 4 * kPiece < input.columns)
    prefetch(nbk_address_in(&input.norm, 0, int64_t{thread} * 4 * kPiece));
#pragma unroll 1
  for (int i = thread; i < params.counting_warps * params.experts; i += kThreads)
    word(params.at.counts, i) = 0;
  __syncthreads();
  wait_for_earlier_kernels();

  // One warp places the block's pairs later. It is not one of the first, which are counting.
  constexpr int kPlacingWarp = kWarps / 2 - 1;
  float first_weight = 0;
  if (warp == kPlacingWarp && lane_index() < own.pairs)
    first_weight = pair_at(params, own.first_pair + lane_index()).weight();
  if (warp < params.counting_warps) {
    if (params.pairs <= params.counting_warps * kWarp) {
      count_pairs<1>(params, own, warp);
    } else {
      count_pairs<4>(params, own, warp);
    }
  }
  if (input.norm.data) sum_own_squares(params, own);
  __syncthreads();
  find_starts(params);
  __syncthreads();

  const int lister = warp - (kWarps - 2 * kListingWarps);
  if (lister >= 0)
    list_work_tiles(params, lister / kListingWarps, thread % (kListingWarps * kWarp),
                    kListingWarps * kWarp);
  if (own.count == 0) return;
  if (warp == kPlacingWarp) place_pairs(params, own, first_weight);
#pragma unroll 1
  for (int index = thread;; index += kThreads) {
    const TokenPiece<kX> piece(params, own, index);
    if (index == thread) __syncthreads();
    if (!piece.exists(own)) break;
    piece.store(params, own);
  }
  clear_padding(params, own);
}

Regions lay_out(const Params &params, int32_t per_token) {
  Regions at = {};
  const auto take = [&](int32_t words) {
    at.end += nbk_round_up(words * 4, 16);
    return at.end - nbk_round_up(words * 4, 16);
  };
  at.counts = take(params.counting_warps * params.experts);
  at.starts = take(params.experts + 1);
  at.tokens = take(params.experts);
  at.cursors = take(params.experts);
  at.warp_totals = take(kWarps);
  at.rows = take(params.block_tokens * per_token);
  at.experts = take(params.block_tokens * per_token);
  at.rms_partials = take(params.block_tokens * NBK_RMS_PARTIALS);
  return at;
}

Kernel<Params> kernel_of(nbk_dtype x) {
  return x == NBK_F16 ? sort_pairs<NBK_F16> : sort_pairs<NBK_BF16>;
}

}  // namespace
}  // namespace sort

nbk_status launch_sort(const nbk_moe_plan &plan, const nbk_moe_config &config,
                       const nbk_launch_context &context) {
  using namespace sort;
  const Kernel<sort::Params> kernel = kernel_of(plan.x.dtype);
  nbk_resources resources;
  NBK_TRY(find_resources(context.queue, kernel, NBK_FAVOUR_SHARED, &resources));
  const auto tokens = static_cast<int32_t>(plan.tokens);
  const int32_t per_token = nbk_pairs_per_token(&plan);
  // Blocks without tokens still list work tiles. Two fit a multiprocessor, and would bunch up on
  // those that are free first, so where their copies take long every multiprocessor gets both.
  const int32_t wave = nbk_max(resources.multiprocessors, kFewestBlocks);
  const int32_t blocks = tokens > wave ? 2 * wave : wave;
  sort::Params params = {};
  params.experts = plan.routed + plan.shared;
  params.pairs = tokens * per_token;
  params.counting_warps =
      nbk_min(nbk_div_ceil(params.pairs, kWarp), kWarps, kMostCounts / params.experts);
  params.block_tokens = nbk_div_ceil(tokens, blocks);
  params.per_token = Divisor(per_token);
  params.tile_tokens = Divisor(config.tile_tokens);
  params.pieces = Divisor(int64_t{plan.up.layout.k_tiles} * plan.up.layout.tile_k / kPiece);
  params.at = lay_out(params, per_token);
  params.input = RmsInput::of(plan.x, plan.norm, plan.up.columns, plan.epsilon);
  params.plan = plan;
  params.config = config;
  return launch(context, kernel, blocks, kThreads, params, params.at.end);
}

nbk_status load_sort(nbk_queue queue) {
  nbk_resources resources;
  for (const nbk_dtype x : {NBK_F16, NBK_BF16})
    NBK_TRY(find_resources(queue, sort::kernel_of(x), NBK_FAVOUR_SHARED, &resources));
  return NBK_OK;
}

}  // namespace nbk::moe
