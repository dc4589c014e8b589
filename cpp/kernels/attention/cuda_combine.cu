// Adds up the chunks of each row that has several, and writes the rows of padding. A warp takes a
// slice of a row. Its lanes form strands, which take batches of chunks in turn.
#include "cpp/kernels/attention/softmax.cuh"
#include "cpp/kernels/attention/units.cuh"

namespace nbk::attention {
namespace {

constexpr int kChunksAtOnce = 8;  // Of a strand.

struct Combination {
  Job job;
  Divisor slices;
  Divisor blocks_per_token;
  Divisor tokens_each;
  int lane_bits;  // A strand has 2^lane_bits lanes.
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

// Each of eight lanes works out the weight of one chunk for the others.
__device__ __forceinline__ void add_batch(Partial &whole, const float4 (&sums)[kChunksAtOnce],
                                          float2 own) {
  float largest = fmaxf(own.x, whole.largest);
#pragma unroll
  for (int distance = 1; distance < kChunksAtOnce; distance *= 2)
    largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, distance));
  const float weight = exp2_of(own.x - largest);
  float total = __fmul_rn(own.y, weight);
#pragma unroll
  for (int distance = 1; distance < kChunksAtOnce; distance *= 2)
    total += __shfl_xor_sync(~0U, total, distance);
  const Partial before = whole;
  whole = {{}, largest, total};
  whole.add_lesser(before);
#pragma unroll
  for (int i = 0; i < kChunksAtOnce; ++i)
    whole.add_sums(sums[i], __shfl_sync(~0U, weight, i, kChunksAtOnce));
}

__device__ __forceinline__ Partial add_chunks(const Combination &task, int64_t first, int chunks,
                                              int column, bool is_live) {
  const Job &job = task.job;
  const int64_t head_size = static_cast<uint16_t>(job.plan.v.head_size);
  const int own = (lane_index() >> task.lane_bits) * kChunksAtOnce;
  const int step = (kWarp >> task.lane_bits) * kChunksAtOnce;
  const float *from = job.partial_sums + (first + own) * head_size + nbk_min(column, head_size - 4);
  const float2 *scales = job.partial_scales + first + own + lane_index() % kChunksAtOnce;
  Partial whole;
#pragma unroll 1
  for (int left = chunks; left > 0; left -= step, from += step * head_size, scales += step) {
    float4 sums[kChunksAtOnce] = {};
    float2 scale = {kNoScore, 0};
    const int count = is_live ? left - own : 0;
    if (lane_index() % kChunksAtOnce < count) scale = *scales;
#pragma unroll
    for (int i = 0; i < kChunksAtOnce; ++i) {
      if (i < count) sums[i] = *reinterpret_cast<const float4 *>(from + i * head_size);
    }
    add_batch(whole, sums, scale);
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

// Drops the lines that add_chunks has read, which no other warp reads, without writing them back.
// Eight lanes shared each line, and each of them takes one chunk of a batch.
__device__ __forceinline__ void discard_chunks(const Combination &task, int64_t first, int chunks,
                                               int column) {
  const int64_t head_size = task.job.plan.v.head_size;
  const float *lines = task.job.partial_sums + first * head_size + (column & -kLineFloats);
  const int own = (lane_index() >> task.lane_bits) * kChunksAtOnce + lane_index() % kChunksAtOnce;
  const int step = (kWarp >> task.lane_bits) * kChunksAtOnce;
  __syncwarp();
  if (column >= head_size) return;
#pragma unroll 1
  for (int chunk = own; chunk < chunks; chunk += step)
    asm volatile("discard.global.L2 [%0], 128;" ::"l"(lines + chunk * head_size) : "memory");
}

// Of the request that has a token. Padding has no chunks.
struct Owner {
  int request;
  nbk_queries queries;
  int chunks;
  bool is_poisoned;  // By query_starts. It then counts as padding.
};

__device__ __forceinline__ Owner owner_of(const Combination &task, uint32_t token) {
  const nbk_attention_plan &plan = task.job.plan;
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
          nbk_split_request(&plan, static_cast<int>(length), queries.count).chunks, false};
}

// The kernel before it lets it start only when the tables can be read.
template <bool kRehearses, bool kDiscards>
__global__ void __launch_bounds__(kThreads, 4)
    combine_chunks(const __grid_constant__ Combination task) {
  static_assert(!kRehearses || !kDiscards, "a rehearsal must leave the partials alone");
  __shared__ Owner owner;
  const Job &job = task.job;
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
  const int chunks = uniform(owner.chunks);
  uint32_t kv_head = head;
  const uint32_t row = (token - owner.queries.first) * job.plan.ratio + job.ratio.split(kv_head);
  const int64_t first = first_partial(job, owner.request, owner.queries, static_cast<int>(kv_head),
                                      static_cast<int>(row), chunks);
  rehearse_and_run<kRehearses && kCanOverlap>(wait_for_earlier_kernels, [&](bool is_live) {
    if (chunks == 1 || head >= job.plan.query_heads) return;
    const Partial whole = add_chunks(task, first, chunks, column, is_live);
    const float of_padding = owner.is_poisoned ? kPoison : -INFINITY;
    const float sink = is_live && chunks ? sink_of(job, static_cast<int>(head)) : of_padding;
    if (lane_index() >> task.lane_bits == 0 && column < job.plan.v.head_size)
      write_result(job, static_cast<int>(token), static_cast<int>(head), column, whole, sink,
                   is_live);
    if constexpr (kDiscards) discard_chunks(task, first, chunks, column);
  });
}

constexpr Kernel<Combination> kPlain = combine_chunks<false, false>;
constexpr Kernel<Combination> kRehearsing = combine_chunks<true, false>;
constexpr Kernel<Combination> kDiscarding = combine_chunks<false, true>;

}  // namespace

nbk_status launch_combine(const Job &job, const nbk_site &site) {
  const nbk_attention_plan &plan = job.plan;
  // The fewer the heads, the more chunks a request can have.
  const int lane_bits = plan.k.heads < 4 ? 3 : plan.k.heads < 8 || plan.v.head_size <= 64 ? 4 : 5;
  const int64_t slices = nbk_div_ceil(plan.v.head_size, 4 << lane_bits);
  const int64_t blocks_per_token = nbk_div_ceil(slices * plan.query_heads, kWarps);
  const int64_t blocks = blocks_per_token * plan.tokens;
  const Combination task = {job, Divisor(slices), Divisor(blocks_per_token),
                            Divisor(nbk_max(plan.tokens_each, 1)), lane_bits};
  Kernel<Combination> kernel = kPlain;
  if (site.overlap && blocks <= kMostRehearsingBlocks) kernel = kRehearsing;
  if (job.discards_partials) kernel = kDiscarding;
  return launch(site, kernel, blocks, kThreads, task);
}

nbk_status load_combine(nbk_queue queue) {
  NBK_TRY(preload(queue, kPlain));
  NBK_TRY(preload(queue, kRehearsing));
  return preload(queue, kDiscarding);
}

}  // namespace nbk::attention
