// A cluster for each row. ../README.md has the design.
#include "cpp/kernels/sampling/sample/draw.cuh"

namespace nbk::sample {
namespace {

using Params = RowParams<nbk_sample_plan>;

__global__ void __launch_bounds__(kRowThreads) sample_rows(const __grid_constant__ Params params) {
  __shared__ SharedMemory memory;
  const nbk_sample_plan &plan = params.plan;
  allow_next_kernel();
  RowCluster cluster(memory.cluster, params);
  Stretch stretch(cluster, plan.logits);
  wait_for_earlier_kernels();
  const Survey survey = open_row(plan, cluster, stretch, memory.settings);
  if (nbk_is_greedy(&memory.settings, survey.peak())) {
    if (cluster.is_leader())
      nbk_set_index_in(&plan.out, 0, cluster.row, stretch.best_token(survey));
  } else {
    const nbk_softmax softmax = filter(cluster, stretch, memory, survey);
    const auto mass = [&](float logit, int)
                          NBK_INLINE_LAMBDA { return nbk_mass_of(&softmax, logit); };
    const Span span = weigh(cluster, stretch, softmax.least, mass);
    draw(plan.out, cluster, stretch, span, nbk_bits_of_draw(&memory.settings), mass);
  }
  cluster.leave();
}

constexpr Kernel<Params> kKernel = sample_rows;

}  // namespace
}  // namespace nbk::sample

nbk_status nbk_sample_cuda(const nbk_sample_plan *plan, const nbk_launch_context *context) {
  return nbk::launch_rows(*context, nbk::sample::kKernel, *plan, plan->logits);
}

nbk_status nbk_sample_cuda_load(nbk_queue queue) {
  return nbk::preload_rows(queue, nbk::sample::kKernel);
}
