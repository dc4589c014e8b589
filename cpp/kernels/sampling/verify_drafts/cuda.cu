// A cluster for each row chooses its token; with no draft distribution that is nbk_sample's kernel.
// A second kernel then counts each request's tokens. ../README.md has the design.
#include "cpp/kernels/sampling/sample/draw.cuh"
#include "cpp/kernels/sampling/verify_drafts/plan.h"

namespace nbk::verify_drafts {
namespace {

using Plan = nbk_verify_drafts_plan;
using sample::SharedMemory;

constexpr int kCountThreads = 128;
constexpr int kMostCountBlocks = 1024;

// Returns the total of its masses.
__device__ __forceinline__ uint64_t weigh_proposal(const Plan &plan, RowCluster &cluster,
                                                   SharedMemory &memory, nbk_softmax &softmax) {
  Stretch stretch(cluster, plan.proposal);
  stretch.find_peak();
  const Survey survey = stretch.survey(cluster, plan.has_probs ? 0 : memory.settings.top_k);
  if (!plan.has_probs && survey.peak() > -INFINITY)
    softmax = sample::filter(cluster, stretch, memory, survey);
  const auto mass = [&](float value, int)
                        NBK_INLINE_LAMBDA { return nbk_proposed_mass(&plan, &softmax, value); };
  return sample::weigh(cluster, stretch, softmax.least, mass).total;
}

// For a row that is not greedy.
__device__ __forceinline__ void choose(const Plan &plan, RowCluster &cluster, Stretch &stretch,
                                       SharedMemory &memory, const Survey &survey) {
  const int64_t row = cluster.row;
  const nbk_softmax target = sample::filter(cluster, stretch, memory, survey);
  const int draft = nbk_draft_of(&plan, row);
  nbk_softmax proposal = nbk_no_softmax();
  const uint64_t proposed_total = draft >= 0 ? weigh_proposal(plan, cluster, memory, proposal) : 0;

  float ratio = 0;  // Which leaves the target's own masses.
  const auto proposed_mass = [&](int token) NBK_INLINE_LAMBDA {
    return nbk_proposed_mass(&plan, &proposal, read_logit(plan.proposal, row, token));
  };
  const auto mass = [&](float logit, int token) NBK_INLINE_LAMBDA {
    const uint64_t own = nbk_mass_of(&target, logit);
    return own == 0 || ratio == 0 ? own : nbk_residual_mass(own, proposed_mass(token), ratio);
  };

  // The target's masses, then after a rejection the residual's, and if it has none the target's.
  Span span;
#pragma unroll 1
  for (bool must_judge = proposed_total > 0;; must_judge = false) {
    span = sample::weigh(cluster, stretch, target.least, mass);
    if (!must_judge && span.total > 0) break;
    ratio = must_judge ? nbk_ratio_of(span.total, proposed_total) : 0;
    if (must_judge &&
        nbk_accepts(&memory.settings, nbk_mass_of(&target, read_logit(stretch.logits, row, draft)),
                    proposed_mass(draft), ratio)) {
      if (cluster.is_leader()) nbk_set_index_in(&plan.sample.out, 0, row, draft);
      return;
    }
  }
  const uint64_t bits = proposed_total > 0 ? nbk_bits_of_residual(&memory.settings)
                                           : nbk_bits_of_draw(&memory.settings);
  sample::draw(plan.sample.out, cluster, stretch, span, bits, mass);
}

__global__ void __launch_bounds__(kRowThreads)
    judge_rows(const __grid_constant__ RowParams<Plan> params) {
  __shared__ SharedMemory memory;
  const Plan &plan = params.plan;
  allow_next_kernel();
  RowCluster cluster(memory.cluster, params);
  Stretch stretch(cluster, plan.sample.logits);
  wait_for_earlier_kernels();
  const Survey survey = sample::open_row(plan.sample, cluster, stretch, memory.settings);
  if (!nbk_is_greedy(&memory.settings, survey.peak())) {
    choose(plan, cluster, stretch, memory, survey);
  } else if (cluster.is_leader()) {
    nbk_set_index_in(&plan.sample.out, 0, cluster.row, stretch.best_token(survey));
  }
  cluster.leave();
}

// For a whole warp.
__device__ __forceinline__ int64_t count_tokens(const Plan &plan, int64_t request) {
  const nbk_request_rows rows = nbk_rows_of_request(&plan, request);
  if (!nbk_are_sound(&plan, rows)) {
    if (lane_index() == 0) nbk_report_fault(plan.sample.logits.faults, NBK_BAD_QUERY_START);
    return 0;
  }
  for (int64_t first = rows.start; first < rows.end; first += kWarp) {
    const int64_t row = first + lane_index();
    const uint32_t ends = __ballot_sync(~0U, row < rows.end && nbk_ends_at(&plan, rows, row));
    if (ends) return first - rows.start + __ffs(static_cast<int>(ends));
  }
  return 0;
}

__global__ void __launch_bounds__(kCountThreads) count_requests(const __grid_constant__ Plan plan) {
  allow_next_kernel();
  const int64_t thread = int64_t{blockIdx.x} * kCountThreads + threadIdx.x;
  const int64_t threads = int64_t{gridDim.x} * kCountThreads;
  wait_for_earlier_kernels();
  for (int64_t request = thread / kWarp; request < plan.batch; request += threads / kWarp) {
    const int64_t count = count_tokens(plan, request);
    if (lane_index() == 0) nbk_set_index_in(&plan.counts, 0, request, count);
  }
  for (int64_t row = thread; row < plan.sample.logits.rows; row += threads)
    nbk_check_draft(&plan, row);
}

constexpr Kernel<RowParams<Plan>> kJudgeKernel = judge_rows;
constexpr Kernel<Plan> kCountKernel = count_requests;

}  // namespace
}  // namespace nbk::verify_drafts

nbk_status nbk_verify_drafts_cuda(const nbk_verify_drafts_plan *plan,
                                  const nbk_launch_context *context) {
  using namespace nbk;
  using namespace nbk::verify_drafts;
  const nbk_logits &logits = plan->sample.logits;
  if (plan->proposal.values.data) {
    NBK_TRY(launch_rows(*context, kJudgeKernel, *plan, logits));
  } else if (logits.rows > 0) {
    NBK_TRY(nbk_sample_cuda(&plan->sample, context));
  }
  const int64_t blocks = nbk_div_ceil(nbk_max(plan->batch * kWarp, logits.rows), kCountThreads);
  return launch(*context, kCountKernel, nbk_min(blocks, kMostCountBlocks), kCountThreads, *plan);
}

nbk_status nbk_verify_drafts_cuda_load(nbk_queue queue) {
  NBK_TRY(nbk::preload_rows(queue, nbk::verify_drafts::kJudgeKernel));
  return nbk::preload(queue, nbk::verify_drafts::kCountKernel);
}
