// Adds up the chunks of each row that has several, and writes the rows of padding. A warp takes a
// slice of a row. Its lanes form strands, which take the chunks in turn.
#include "cpp/kernels/attention/softmax.cuh"
#include "cpp/kernels/attention/units.cuh"

namespace nbk::attention {
namespace {

constexpr int kCombiningWarps = 4;
constexpr int kChunksAtOnce = 8;  // Of a strand.

struct Combination {
  Job job;
  Divisor slices;
  Divisor query_heads;
  Divisor tokens_each;
  int lane_bits;  // A strand has 2^lane_bits lanes.
};

// The request that has a token, or -1.
__device__ __forceinline__ int find_owner(const nbk_attention_plan &plan, int token) {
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
  for (int tried = 0; tried < batch; tried += kWarp) {
    int request = first + tried + lane_index();
    if (request >= batch) request -= batch;
    nbk_queries queries = {};
    if (tried + lane_index() < batch) queries = nbk_find_queries(&plan, request);
    const uint32_t owners = __ballot_sync(~0U, token >= queries.first && token < queries.first + queries.count);
    if (owners) return __shfl_sync(~0U, request, __ffs(static_cast<int>(owners)) - 1);
  }
  return -1;
}

__device__ __forceinline__ Partial add_chunks(const Combination &task, int64_t first, int chunks, int column) {
  const Job &job = task.job;
  const int strands = kWarp >> task.lane_bits;
  const auto head_size = static_cast<int>(job.plan.v.head_size);
  const float *sums = job.partial_sums + first * head_size + min(column, head_size - 4);
  Partial whole;
#pragma unroll 1
  for (int start = lane_index() >> task.lane_bits; start < chunks; start += strands * kChunksAtOnce) {
    Partial parts[kChunksAtOnce];
#pragma unroll
    for (int i = 0; i < kChunksAtOnce; ++i) {
      const int chunk = start + i * strands;
      if (chunk >= chunks) continue;
      const float2 scale = __ldcg(job.partial_scales + first + chunk);
      parts[i] = {__ldcg(reinterpret_cast<const float4 *>(sums + chunk * head_size)), scale.x, scale.y};
    }
    whole.add(parts);
  }
#pragma unroll 1
  for (int distance = 1 << task.lane_bits; distance < kWarp; distance *= 2) {
    const auto other = [&](float value) { return __shfl_xor_sync(~0U, value, distance); };
    const float4 own = whole.sums;
    const Partial others[] = {{{other(own.x), other(own.y), other(own.z), other(own.w)},
                               other(whole.largest),
                               other(whole.total)}};
    whole.add(others);
  }
  return whole;
}

// The kernel before it lets it start only when the tables can be read.
__global__ void __launch_bounds__(kCombiningWarps *kWarp, 6)
    combine_chunks(const __grid_constant__ Combination task) {
  const Job &job = task.job;
  const nbk_attention_plan &plan = job.plan;
  allow_next_kernel();
  int64_t number = int64_t{blockIdx.x} * kCombiningWarps + warp_index();
  const auto slice = static_cast<int>(task.slices.split(number));
  const int column = ((slice << task.lane_bits) + (lane_index() & ((1 << task.lane_bits) - 1))) * 4;
  auto token = static_cast<uint32_t>(number);
  const auto head = static_cast<int>(task.query_heads.split(token));
  if (token >= plan.tokens) return;
  uint32_t request = token;
  task.tokens_each.split(request);
  const int owner = plan.query_starts.part.data ? find_owner(plan, static_cast<int>(token)) : static_cast<int>(request);
  int chunks = 0;
  int64_t first = 0;
  if (owner >= 0) {
    const nbk_queries queries = nbk_find_queries(&plan, owner);
    const int64_t length = nbk_find_request(&plan.table, plan.k.page_size, plan.longest, owner).length;
    chunks = nbk_split_request(&plan, static_cast<int>(length), queries.count).chunks;
    uint32_t kv_head = head;
    const uint32_t row = (token - queries.first) * plan.ratio + job.ratio.split(kv_head);
    first = first_partial(job, owner, queries, static_cast<int>(kv_head), static_cast<int>(row), chunks);
  }
  wait_for_earlier_kernels();
  if (chunks == 1) return;
  const float sink = chunks ? sink_of(job, head) : -INFINITY;
  const Partial whole = add_chunks(task, first, chunks, column);
  if (lane_index() >> task.lane_bits == 0 && column < plan.v.head_size)
    write_result(job, static_cast<int>(token), head, column, whole, sink);
}

}  // namespace

nbk_status launch_combine(const Job &job, const nbk_site &site) {
  const nbk_attention_plan &plan = job.plan;
  // The fewer the heads, the more chunks a request can have.
  const int lane_bits = plan.k.heads >= 8 ? 4 : plan.k.heads >= 4 ? 3 : 2;
  const int64_t slices = nbk_div_ceil(plan.v.head_size, 4 << lane_bits);
  const Combination task = {job, Divisor(slices), Divisor(plan.query_heads),
                            Divisor(nbk_max(plan.tokens_each, 1)), lane_bits};
  const int64_t warps = slices * plan.query_heads * plan.tokens;
  return launch(site, combine_chunks, nbk_div_ceil(warps, kCombiningWarps), kCombiningWarps * kWarp, task);
}

nbk_status load_combine(nbk_queue queue) { return preload(queue, combine_chunks); }

}  // namespace nbk::attention
