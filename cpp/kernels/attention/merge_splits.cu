// Folds the partials of each row of a split request, in order, and writes the rows of padding. It
// also applies the gate, to all requests. A warp takes a slice of a row, and a lane two or four
// columns.
#include "cpp/kernels/attention/epilogue.cuh"
#include "cpp/kernels/attention/gate.h"
#include "cpp/kernels/common/device/ptx/cp_async.cuh"

namespace nbk::attention {
namespace {

// Few rows may have many partials, and a call waits for them. Many rows need many warps instead.
template <bool kHasFew, int kLoaded>
struct MergeConfig {
  static constexpr bool kHasFewRows = kHasFew;
  static constexpr int kWarps = kHasFewRows ? 1 : 4;
  static constexpr int kPairs = kHasFewRows ? 1 : 2;  // Of a lane.
  static constexpr int kSlice = 2 * kPairs * kWarp;
  static constexpr int kDepth = kLoaded;  // The partials that are loaded together.
  // Many blocks with shared memory would leave it in scraps, too small for the next call's blocks.
  static constexpr bool kUsesShared = kHasFewRows;
};

using ManyRows = MergeConfig<false, 10>;
using FewRows = MergeConfig<true, 64>;
using FewLongRows = MergeConfig<true, 128>;

// A multiprocessor keeps its share of shared memory while it has any block, and the next call's
// blocks start beside these.
constexpr nbk_favour kFavour = NBK_FAVOUR_SHARED;
constexpr int kMostFewSlices = 512;
constexpr int kMostLongSlices = 128;
constexpr int kEnoughBlocks = 1024;  // With more tokens, a block takes all of a token's rows.

struct MergeParams {
  Params params;
  Divisor slices;
  Divisor blocks_per_token;
  Divisor tokens_each;
};

// What find_request_of gives for a token of no request.
constexpr int kPadding = -1;
constexpr int kPaddingAmongBadStarts = -2;

// The request that has a token.
__device__ __forceinline__ int find_request_of(const nbk_attention_plan &plan, int token) {
  const auto batch = static_cast<int>(plan.table.batch);
  int first = 0;
  for (int count = batch; count > kWarp;) {
    const int step = (count + kWarp - 1) / kWarp;
    const int probe = lane_index() * step;
    const uint32_t before = __ballot_sync(
        ~0U, probe < count && nbk_load_index(&plan.query_starts, 0, first + probe) <= token);
    const int skipped = (31 - __clz(static_cast<int>(before | 1))) * step;
    first += skipped;
    count = min(step, count - skipped);
  }
  // The first try finds it, unless it is padding or some starts are bad.
  bool has_bad = false;
  for (int tried = 0; tried < batch; tried += kWarp) {
    int request = first + tried + lane_index();
    if (request >= batch) request -= batch;
    nbk_queries queries = {};
    if (tried + lane_index() < batch) queries = nbk_find_queries(&plan, request);
    has_bad |= queries.is_bad;
    const uint32_t owners =
        __ballot_sync(~0U, token >= queries.first && token < queries.first + queries.count);
    if (owners) return __shfl_sync(~0U, request, __ffs(static_cast<int>(owners)) - 1);
  }
  return __any_sync(~0U, has_bad) ? kPaddingAmongBadStarts : kPadding;
}

// For a whole warp. Requests share a start, and of two in the wrong order either may be at fault.
__device__ __forceinline__ bool has_bad_neighbour(const nbk_attention_plan &plan, int request) {
  const int other = request + (lane_index() % 2 ? 1 : -1);
  return __any_sync(
      ~0U, other >= 0 && other < plan.table.batch && nbk_find_queries(&plan, other).is_bad);
}

// The request that has a token, and the tokens of it that this one may see.
struct Owner {
  int request;  // Negative for padding.
  nbk_queries queries;
  int begin;
  int end;
  int length;
  bool is_poisoned;  // By query_starts. It then counts as padding.
};

__device__ __forceinline__ Owner owner_of(const MergeParams &task, uint32_t token) {
  const nbk_attention_plan &plan = task.params.plan;
  uint32_t even = token;
  task.tokens_each.split(even);
  const int request = plan.query_starts.part.data ? find_request_of(plan, static_cast<int>(token))
                                                  : static_cast<int>(even);
  const bool poisons = plan.table.faults.poisons && plan.query_starts.part.data;
  if (request < 0) return {kPadding, {}, 0, 0, 0, poisons && request == kPaddingAmongBadStarts};
  if (poisons && has_bad_neighbour(plan, request)) return {kPadding, {}, 0, 0, 0, true};
  const nbk_queries queries = nbk_find_queries(&plan, request);
  const auto length = static_cast<int>(
      nbk_find_request(&plan.table, plan.k.page_size, plan.longest, request).length);
  const int first_position = length - queries.count;
  const int position = first_position + static_cast<int>(token) - queries.first;
  return {request,
          queries,
          nbk_sliding_window_start(&plan, position),
          reach_end(plan, position, first_position, length),
          length,
          false};
}

template <class Config>
class Folder {
 public:
  float2 sums[Config::kPairs] = {};
  float row_max = kNoScore;
  float total = 0;

  // For a whole warp: folds in up to kDepth partials of the slice from `column`.
  __device__ __forceinline__ void add(const Params &params, int first, int count, int column,
                                      bool is_live) {
    if constexpr (Config::kUsesShared) {
      add_from_shared(params, first, count, column, is_live);
    } else {
      add_from_registers(params, first, count, column);
    }
  }

 private:
  struct alignas(16) Storage {
    float2 sums[Config::kDepth][Config::kSlice / 2];
    float4 steps[Config::kDepth];
  };

  __device__ __forceinline__ void add_from_registers(const Params &params, int first, int count,
                                                     int column) {
    const int lane = lane_index();
    const float2 scales = lane < count ? params.partial_scales[first + lane] : float2{kNoScore, 0};
    const float *from = params.partial_sums + int64_t{first} * params.value_size +
                        min(column + 4 * lane, params.value_size - 4);
    float4 next[Config::kDepth];
#pragma unroll
    for (int i = 0; i < Config::kDepth; ++i)
      next[i] = i < count ? load_global<float4>(from + int64_t{i} * params.value_size) : float4{};
    // Without a barrier, ptxas puts off half of the loads.
    __threadfence_block();
    const float4 step = find_step(scales);
#pragma unroll
    for (int i = 0; i < Config::kDepth; ++i) {
      const Fold fold = {row_max, __shfl_sync(~0U, step.x, i), __shfl_sync(~0U, step.y, i)};
      total = fold(total, __shfl_sync(~0U, step.z, i));
      sums[0] = {fold(sums[0].x, next[i].x), fold(sums[0].y, next[i].y)};
      sums[1] = {fold(sums[1].x, next[i].z), fold(sums[1].y, next[i].w)};
    }
  }

  __device__ __forceinline__ void add_from_shared(const Params &params, int first, int count,
                                                  int column, bool is_live) {
    constexpr int kGroup = 8;
    constexpr int kRowLanes = Config::kSlice / 4;
    constexpr int kLoads = Config::kDepth / kWarp;
    __shared__ Storage storage;
    const int lane = lane_index();
    const int piece = lane % kRowLanes * 4;
    const float *from = params.partial_sums + int64_t{first} * params.value_size + column + piece;
    const bool is_read = is_live && column + piece < params.value_size;
    const int rounded = (count + kGroup - 1) & -kGroup;
    float2 scales[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const int index = i * kWarp + lane;
      scales[i] =
          is_live && index < count ? params.partial_scales[first + index] : float2{kNoScore, 0};
    }
    __syncwarp();
#pragma unroll 4
    for (int index = lane / kRowLanes; index < rounded; index += kWarp / kRowLanes) {
      cp_async_16(static_cast<uint32_t>(__cvta_generic_to_shared(&storage.sums[index][piece / 2])),
                  from + int64_t{index} * params.value_size, is_read && index < count);
    }
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      if (i * kWarp < count) storage.steps[i * kWarp + lane] = find_step(scales[i]);
    }
    cp_async_wait_all();
    __syncwarp();
#pragma unroll 1
    for (int group = 0; group < rounded; group += kGroup) {
#pragma unroll
      for (int i = 0; i < kGroup; ++i) {
        const float4 step = storage.steps[group + i];
        const Fold fold = {row_max, step.x, step.y};
        total = fold(total, step.z);
        const float2 next = storage.sums[group + i][lane];
        sums[0] = {fold(sums[0].x, next.x), fold(sums[0].y, next.y)};
      }
    }
  }

  // Each lane works out the fold of one partial for the others: its two factors, and its total. A
  // partial of no tokens changes nothing.
  __device__ __forceinline__ float4 find_step(float2 scales) {
    constexpr int kLanes = Config::kDepth < kWarp ? Config::kDepth : kWarp;
    float so_far = fmaxf(scales.x, row_max);
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2)
      so_far = fmaxf(so_far, __shfl_up_sync(~0U, so_far, distance));
    const float before = __shfl_up_sync(~0U, so_far, 1);
    const Fold own = Fold::of(lane_index() ? before : row_max, scales.x);
    row_max = __shfl_sync(~0U, so_far, kLanes - 1);
    return {own.earlier, own.next, scales.y, 0};
  }
};

// For a whole warp. Nothing is read or written unless `is_live`.
template <class Config>
__device__ __forceinline__ void merge_slice(const MergeParams &task, const Owner &owner,
                                            const nbk_kv_splits &splits, int token, uint32_t head,
                                            bool is_live) {
  const Params &params = task.params;
  const int column = static_cast<int>(task.slices.split(head)) * Config::kSlice;
  uint32_t kv_head = head;
  const auto within = static_cast<int>(params.gqa_ratio.split(kv_head));
  const int query = static_cast<int>(kv_head) * owner.queries.count + token - owner.queries.first;
  const int first = splits.first_partial + (query * params.plan.gqa_ratio + within) * splits.count;
  const float of_padding = owner.is_poisoned ? kPoison : -INFINITY;
  const float sink =
      is_live && owner.request >= 0 ? sink_of(params, static_cast<int>(head)) : of_padding;
  const int end = owner.begin < owner.end ? partial_at(params, splits, owner.end - 1) + 1 : 0;
  Folder<Config> row;
#pragma unroll 1
  for (int next = partial_at(params, splits, owner.begin); next < end; next += Config::kDepth)
    row.add(params, first + next, min(end - next, Config::kDepth), column, is_live);
  RowWriter::of(params, token, static_cast<int>(head), row.row_max, row.total, sink,
                is_live && column + lane_index() == 0)
      .template write<Config::kPairs>(
          params, [&](int pair) { return row.sums[pair]; },
          is_live ? column + 2 * Config::kPairs * lane_index() : NBK_LARGEST_VALUE,
          [](int pair) { return pair * 2; });
}

// A lane has the columns that it wrote in merge_slice, so it needs no barrier.
template <class Config>
__device__ __noinline__ void gate_slices(const MergeParams &task, int token, uint32_t first,
                                         uint32_t step, int64_t slices) {
  constexpr int kCount = 2 * Config::kPairs;
  const nbk_attention_plan &plan = task.params.plan;
#pragma unroll 1
  for (uint32_t slice = first; slice < slices; slice += step) {
    uint32_t head = slice;
    const int column =
        static_cast<int>(task.slices.split(head)) * Config::kSlice + kCount * lane_index();
    if (column >= plan.v.head_size) continue;
    const nbk_rows out = nbk_head_row(&plan.out, token, static_cast<int>(head));
    const nbk_rows gate = nbk_head_row(&plan.gate, token, static_cast<int>(head));
    const auto gates = read_floats<kCount>(gate, nbk_address_in(&gate, 0, column), kCount);
    auto values = read_floats<kCount>(out, nbk_address_in(&out, 0, column), kCount);
#pragma unroll
    for (int i = 0; i < kCount; ++i) values.of[i] = nbk_gated_output(gates.of[i], values.of[i]);
    write_floats(out, nbk_address_in(&out, 0, column), kCount, values, NBK_OVERFLOW_NONFINITE);
  }
}

// The kernel before it lets it start only when the tables can be read.
template <class Config>
__global__ void __launch_bounds__(Config::kWarps *kWarp, 6)
    merge_splits(const __grid_constant__ MergeParams task) {
  constexpr int kWarps = Config::kWarps;
  const Params &params = task.params;
  allow_next_kernel();
  uint32_t token = blockIdx.x;
  const uint32_t first = task.blocks_per_token.split(token) * kWarps + warp_index();
  const auto step = static_cast<uint32_t>(task.blocks_per_token.value()) * kWarps;
  const int64_t slices = params.plan.query_heads * task.slices.value();
  const Owner owner = owner_of(task, token);
  // Unless the cut is the finest, this serves only to warm the i-cache.
  const Cut cut = params.splits ? Cut::finest(params, owner.begin, owner.length) : Cut{};
  const nbk_kv_splits known = {
      params.cuts_finest ? owner.request * params.plan.query_heads * params.most_segments : 0,
      cut.partials, cut.last_folded};
  warm_icache_and_run<Config::kHasFewRows && kCanOverlap>(
      wait_for_earlier_kernels, [&](bool is_live) {
        nbk_kv_splits splits = known;
        if (is_live && params.splits && !params.cuts_finest && owner.request >= 0)
          splits = params.splits[owner.request];
        if (owner.request >= 0 && splits.count == 0) return;
#pragma unroll 1
        for (uint32_t slice = first; slice < slices; slice += step)
          merge_slice<Config>(task, owner, splits, static_cast<int>(token), slice, is_live);
      });
  if (params.plan.gate.part.data && owner.request >= 0)
    gate_slices<Config>(task, static_cast<int>(token), first, step, slices);
}

template <class Config>
nbk_status launch_as(const Params &params, const nbk_launch_context &context) {
  constexpr int kWarps = Config::kWarps;
  const nbk_attention_plan &plan = params.plan;
  const int64_t slices = nbk_div_ceil(plan.v.head_size, Config::kSlice);
  const int64_t blocks_per_token = nbk_min(nbk_div_ceil(slices * plan.query_heads, kWarps),
                                           nbk_div_ceil(kEnoughBlocks, plan.tokens));
  nbk_resources resources;
  NBK_TRY(find_resources(context.queue, merge_splits<Config>, kFavour, &resources));
  const MergeParams task = {params, Divisor(slices), Divisor(blocks_per_token),
                            Divisor(nbk_max(plan.tokens_each, 1))};
  return launch(context, merge_splits<Config>, blocks_per_token * plan.tokens, kWarps * kWarp,
                task);
}

}  // namespace

nbk_status launch_merge_splits(const Params &params, const nbk_launch_context &context) {
  const nbk_attention_plan &plan = params.plan;
  if (!params.splits && plan.tokens_each && !plan.gate.part.data) return NBK_OK;
  const int64_t slices =
      int64_t{plan.tokens} * plan.query_heads * params.value_size / FewRows::kSlice;
  if (slices > kMostFewSlices) return launch_as<ManyRows>(params, context);
  return params.most_segments > FewRows::kDepth && slices <= kMostLongSlices
             ? launch_as<FewLongRows>(params, context)
             : launch_as<FewRows>(params, context);
}

nbk_status load_merge_splits(nbk_queue queue) {
  nbk_resources resources;
  NBK_TRY(find_resources(queue, merge_splits<FewRows>, kFavour, &resources));
  NBK_TRY(find_resources(queue, merge_splits<FewLongRows>, kFavour, &resources));
  return find_resources(queue, merge_splits<ManyRows>, kFavour, &resources);
}

}  // namespace nbk::attention
