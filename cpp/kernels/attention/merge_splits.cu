// Merges the KV splits of each row that has several, and writes the rows of padding. A warp takes a
// slice of a row. Its lanes form teams, which take batches of splits in turn.
#include "cpp/kernels/attention/epilogue.cuh"

namespace nbk::attention {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarp;
constexpr int kSplitsAtOnce = 8;  // Of a team.

struct MergeParams {
  Params params;
  Divisor slices;
  Divisor blocks_per_token;
  Divisor tokens_each;
  int lane_bits;  // A team has 2^lane_bits lanes.
};

// What find_request_of gives for a token of no request.
constexpr int kPadding = -1;
constexpr int kPaddingAmongBadStarts = -2;

// The request that has a token.
__device__ __forceinline__ int find_request_of(const nbk_attention_plan &plan, int token) {
  const auto batch = static_cast<int>(plan.table.batch);
  int first = 0;
  for (int count = batch; count > kWarp;) {
    const int step = static_cast<int>(nbk_parts(count, kWarp));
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

// Each of eight lanes works out the weight of one split for the others.
__device__ __forceinline__ void add_batch(Partial &whole, const float4 (&sums)[kSplitsAtOnce],
                                          float2 own) {
  float row_max = fmaxf(own.x, whole.row_max);
#pragma unroll
  for (int distance = 1; distance < kSplitsAtOnce; distance *= 2)
    row_max = fmaxf(row_max, __shfl_xor_sync(~0U, row_max, distance));
  const float weight = exp2_of(own.x - row_max);
  float total = __fmul_rn(own.y, weight);
#pragma unroll
  for (int distance = 1; distance < kSplitsAtOnce; distance *= 2)
    total += __shfl_xor_sync(~0U, total, distance);
  const Partial before = whole;
  whole = {{}, row_max, total};
  whole.add_lesser(before);
#pragma unroll
  for (int i = 0; i < kSplitsAtOnce; ++i)
    whole.add_sums(sums[i], __shfl_sync(~0U, weight, i, kSplitsAtOnce));
}

__device__ __forceinline__ Partial add_splits(const MergeParams &task, int64_t first, int splits,
                                              int column, bool is_live) {
  const Params &params = task.params;
  const int64_t head_size = static_cast<uint16_t>(params.plan.v.head_size);
  const int own = (lane_index() >> task.lane_bits) * kSplitsAtOnce;
  const int step = (kWarp >> task.lane_bits) * kSplitsAtOnce;
  const float *from =
      params.partial_sums + (first + own) * head_size + nbk_min(column, head_size - 4);
  const float2 *scales = params.partial_scales + first + own + lane_index() % kSplitsAtOnce;
  Partial whole;
#pragma unroll 1
  for (int left = splits; left > 0; left -= step, from += step * head_size, scales += step) {
    float4 sums[kSplitsAtOnce] = {};
    float2 scale = {kNoScore, 0};
    const int count = is_live ? left - own : 0;
    if (lane_index() % kSplitsAtOnce < count) scale = *scales;
#pragma unroll
    for (int i = 0; i < kSplitsAtOnce; ++i) {
      if (i < count) sums[i] = *reinterpret_cast<const float4 *>(from + i * head_size);
    }
    add_batch(whole, sums, scale);
  }
#pragma unroll 1
  for (int distance = 1 << task.lane_bits; distance < kWarp; distance *= 2) {
    const auto other = [&](float value) { return __shfl_xor_sync(~0U, value, distance); };
    const float4 own = whole.sums;
    const Partial others[] = {{{other(own.x), other(own.y), other(own.z), other(own.w)},
                               other(whole.row_max),
                               other(whole.total)}};
    whole.add(others);
  }
  return whole;
}

// Drops the lines that add_splits has read, which no other warp reads, without writing them back.
// Eight lanes shared each line, and each of them takes one split of a batch.
__device__ __forceinline__ void discard_splits(const MergeParams &task, int64_t first, int splits,
                                               int column) {
  const int64_t head_size = task.params.plan.v.head_size;
  const float *lines = task.params.partial_sums + first * head_size + (column & -kLineFloats);
  const int own = (lane_index() >> task.lane_bits) * kSplitsAtOnce + lane_index() % kSplitsAtOnce;
  const int step = (kWarp >> task.lane_bits) * kSplitsAtOnce;
  __syncwarp();
  if (column >= head_size) return;
#pragma unroll 1
  for (int split = own; split < splits; split += step) discard_line(lines + split * head_size);
}

// Of the request that has a token. Padding has no splits.
struct Owner {
  int request;
  nbk_queries queries;
  int splits;
  bool is_poisoned;  // By query_starts. It then counts as padding.
};

__device__ __forceinline__ Owner owner_of(const MergeParams &task, uint32_t token) {
  const nbk_attention_plan &plan = task.params.plan;
  uint32_t even = token;
  task.tokens_each.split(even);
  const int request = plan.query_starts.part.data ? find_request_of(plan, static_cast<int>(token))
                                                  : static_cast<int>(even);
  const bool poisons = plan.table.faults.poisons && plan.query_starts.part.data;
  if (request < 0) return {0, {}, 0, poisons && request == kPaddingAmongBadStarts};
  if (poisons && has_bad_neighbour(plan, request)) return {0, {}, 0, true};
  const nbk_queries queries = nbk_find_queries(&plan, request);
  const int64_t length =
      nbk_find_request(&plan.table, plan.k.page_size, plan.longest, request).length;
  return {request, queries,
          nbk_split_request(&plan, static_cast<int>(length), queries.count).splits, false};
}

// The kernel before it lets it start only when the tables can be read.
template <bool kWarmsIcache, bool kDiscards>
__global__ void __launch_bounds__(kThreads, 4)
    merge_splits(const __grid_constant__ MergeParams task) {
  static_assert(!kWarmsIcache || !kDiscards, "warming the i-cache must leave the partials alone");
  __shared__ Owner owner;
  const Params &params = task.params;
  allow_next_kernel();
  uint32_t token = blockIdx.x;
  uint32_t head = task.blocks_per_token.split(token) * kWarps + warp_index();
  const auto slice = static_cast<int>(task.slices.split(head));
  const int column = ((slice << task.lane_bits) + (lane_index() & ((1 << task.lane_bits) - 1))) * 4;
  if (threadIdx.x < kWarp) {
    const Owner found = owner_of(task, token);
    if (threadIdx.x == 0) owner = found;
  }
  __syncthreads();
  const int splits = uniform(owner.splits);
  uint32_t kv_head = head;
  const uint32_t row =
      (token - owner.queries.first) * params.plan.gqa_ratio + params.gqa_ratio.split(kv_head);
  const int64_t first = first_partial(params, owner.request, owner.queries,
                                      static_cast<int>(kv_head), static_cast<int>(row), splits);
  warm_icache_and_run<kWarmsIcache && kCanOverlap>(wait_for_earlier_kernels, [&](bool is_live) {
    if (splits == 1 || head >= params.plan.query_heads) return;
    const Partial whole = add_splits(task, first, splits, column, is_live);
    const float of_padding = owner.is_poisoned ? kPoison : -INFINITY;
    const float sink = is_live && splits ? sink_of(params, static_cast<int>(head)) : of_padding;
    if (lane_index() >> task.lane_bits == 0 && column < params.plan.v.head_size)
      write_result(params, static_cast<int>(token), static_cast<int>(head), column, whole, sink,
                   is_live);
    if constexpr (kDiscards) discard_splits(task, first, splits, column);
  });
}

constexpr Kernel<MergeParams> kPlain = merge_splits<false, false>;
constexpr Kernel<MergeParams> kWarming = merge_splits<true, false>;
constexpr Kernel<MergeParams> kDiscarding = merge_splits<false, true>;

}  // namespace

nbk_status launch_merge_splits(const Params &params, const nbk_launch_context &context) {
  const nbk_attention_plan &plan = params.plan;
  if (params.room.most_splits == 1 && plan.tokens_each) return NBK_OK;
  // The fewer the heads, the more splits a request can have.
  const int lane_bits = plan.k.heads < 4 ? 3 : plan.k.heads < 8 || plan.v.head_size <= 64 ? 4 : 5;
  const int64_t slices = nbk_div_ceil(plan.v.head_size, 4 << lane_bits);
  const int64_t blocks_per_token = nbk_div_ceil(slices * plan.query_heads, kWarps);
  const int64_t blocks = blocks_per_token * plan.tokens;
  const MergeParams task = {params, Divisor(slices), Divisor(blocks_per_token),
                            Divisor(nbk_max(plan.tokens_each, 1)), lane_bits};
  Kernel<MergeParams> kernel = kPlain;
  if (context.overlap && blocks <= kMostWarmingBlocks) kernel = kWarming;
  if (params.discards_partials) kernel = kDiscarding;
  return launch(context, kernel, blocks, kThreads, task);
}

nbk_status load_merge_splits(nbk_queue queue) {
  NBK_TRY(preload(queue, kPlain));
  NBK_TRY(preload(queue, kWarming));
  return preload(queue, kDiscarding);
}

}  // namespace nbk::attention
