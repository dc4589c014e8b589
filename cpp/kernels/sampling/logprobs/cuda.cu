// A cluster for each row. ../README.md has the design.
#include "cpp/kernels/sampling/cut.cuh"
#include "cpp/kernels/sampling/logprobs/plan.h"

namespace nbk::logprobs {
namespace {

using Params = RowParams<nbk_logprobs_plan>;

static_assert(NBK_MOST_TOP_TOKENS <= kRowThreads, "a thread writes each");

struct SharedMemory {
  Histogram histogram;
  ClusterMemory cluster;
  uint64_t top_ranks[NBK_MOST_TOP_TOKENS];  // The first block's are used.
};

// Two counts in one sum: the logits above the cut, and those at it. NaN counts as -infinity.
constexpr uint64_t kAbove = uint64_t{1} << 32;
constexpr uint64_t kTied = 1;

__device__ __forceinline__ uint64_t tally_of(float logit, float cut) {
  return logit > cut ? kAbove : fmaxf(logit, -INFINITY) == cut ? kTied : 0;
}

// Lists the logits above the cut, and then the first of those at it, in the first block. What pads
// the last packet can tie at -infinity, but comes too late to be listed.
__device__ __forceinline__ void list_top(RowCluster &cluster, Stretch &stretch, uint64_t *own_ranks,
                                         int top, float cut) {
  uint64_t tally = 0;
  const auto count_packet = [&](const Floats<kLogits> &values) NBK_INLINE_LAMBDA {
    uint64_t sum = 0;
#pragma unroll
    for (const float logit : values.of) sum += tally_of(logit, cut);
    return sum;
  };
#pragma unroll 1
  for (int token = stretch.first(); stretch.peak >= cut && token < stretch.end; token += kStep)
    tally += count_packet(read_logits(stretch.logits, stretch.row, token));
  const Span span = cluster.lay_out(tally);

  // As lists go, the ties follow all that is above the cut.
  const uint64_t ties_start = span.total / kAbove;
  uint64_t done = __shfl_sync(~0U, span.start, 0) + ties_start;
  const uint64_t all = __shfl_sync(~0U, span.start + span.length, kWarp - 1) + ties_start;
  uint64_t *ranks = &cluster.in(0, *own_ranks);
#pragma unroll 1
  for (int token = stretch.first(); done != all; token += kStep) {
    if (done / kAbove == all / kAbove && done % kAbove >= static_cast<uint64_t>(top)) break;
    Floats<kLogits> values = {};
    if (token < stretch.end) values = read_logits(stretch.logits, stretch.row, token);
    const uint64_t in_packet = token < stretch.end ? count_packet(values) : 0;
    if (!__any_sync(~0U, in_packet != 0)) continue;
    const uint64_t after = done + warp_inclusive_scan(in_packet);
    uint64_t next = after - in_packet;
#pragma unroll
    for (int i = 0; i < kLogits; ++i) {
      const uint64_t one = in_packet ? tally_of(values.of[i], cut) : 0;
      const uint64_t index = one == kAbove ? next / kAbove : next % kAbove;
      if (one && index < static_cast<uint64_t>(top))
        ranks[index] = nbk_rank_of(values.of[i], token + i);
      next += one;
    }
    done = __shfl_sync(~0U, after, kWarp - 1);
  }
}

__global__ void __launch_bounds__(kRowThreads) score_rows(const __grid_constant__ Params params) {
  __shared__ SharedMemory memory;
  const nbk_logprobs_plan &plan = params.plan;
  allow_next_kernel();
  RowCluster cluster(memory.cluster, params);
  Stretch stretch(cluster, plan.logits);
  wait_for_earlier_kernels();
  const float temperature = nbk_temperature_of(&plan, cluster.row);
  stretch.find_peak();
  const Survey survey = stretch.survey(cluster, plan.top);

  nbk_log_softmax softmax = {survey.peak(), temperature, 0};
  uint64_t sum = 0;
  stretch.for_kept(-FLT_MAX, [&](float logit, int) NBK_INLINE_LAMBDA {
    sum += nbk_weight_of(&plan, &softmax, logit);
  });
  softmax.log_total = nbk_log_of_total(&plan, cluster.lay_out(sum).total);

  if (plan.top > 0) {
    nbk_softmax kept = {softmax.peak, 1, fmaxf(survey.bound, -FLT_MAX)};
    const bool has_enough =
        kept.peak > -INFINITY && apply_cut(cluster, stretch, memory.histogram, {plan.top, 0}, kept);
    list_top(cluster, stretch, memory.top_ranks, plan.top, has_enough ? kept.least : -INFINITY);
  }
  cluster.sync();  // The list is whole, and no block fetches any more.
  if (cluster.rank != 0) return;
  const auto thread = static_cast<int>(threadIdx.x);
  if (thread == kRowThreads - 1) nbk_write_logprob(&plan, cluster.row, &softmax);
  if (thread < plan.top) nbk_write_top(&plan, cluster.row, &softmax, memory.top_ranks, thread);
}

constexpr Kernel<Params> kKernel = score_rows;

}  // namespace
}  // namespace nbk::logprobs

nbk_status nbk_logprobs_cuda(const nbk_logprobs_plan *plan, const nbk_launch_context *context) {
  return nbk::launch_rows(*context, nbk::logprobs::kKernel, *plan, plan->logits);
}

nbk_status nbk_logprobs_cuda_load(nbk_queue queue) {
  return nbk::preload_rows(queue, nbk::logprobs::kKernel);
}
