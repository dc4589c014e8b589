// The steps of a draw, by a row's cluster.
#ifndef CPP_KERNELS_SAMPLING_SAMPLE_DRAW_CUH
#define CPP_KERNELS_SAMPLING_SAMPLE_DRAW_CUH

#include "cpp/kernels/sampling/cut.cuh"
#include "cpp/kernels/sampling/sample/plan.h"

namespace nbk::sample {

struct SharedMemory {
  Histogram histogram;
  ClusterMemory cluster;
  nbk_settings settings;
};

// Reads the settings, a warp for each, and makes the first pass.
__device__ __forceinline__ Survey open_row(const nbk_sample_plan &plan, RowCluster &cluster,
                                           Stretch &stretch, nbk_settings &settings) {
  const int warp = warp_index();
  if (warp < NBK_SETTINGS && lane_index() == 0)
    nbk_read_setting(&plan, cluster.row, warp, &settings);
  __syncwarp();
  stretch.find_peak();
  return stretch.survey(cluster, settings.temperature > 0 ? settings.top_k : 0);
}

// After all the cuts, for a row that is not greedy.
__device__ __forceinline__ nbk_softmax filter(RowCluster &cluster, Stretch &stretch,
                                              SharedMemory &memory, const Survey &survey) {
  const nbk_settings &settings = memory.settings;
  nbk_softmax softmax = nbk_open_softmax(&settings, survey.peak());
  softmax.least = fmaxf(softmax.least, survey.bound);
  // A loop, so that the second cut finds its code in the instruction cache.
#pragma unroll 1
  for (int turn = settings.top_k > 0 ? 0 : 1; turn < (settings.top_p < 1 ? 2 : 1); ++turn) {
    apply_cut(cluster, stretch, memory.histogram, {turn == 0 ? settings.top_k : 0, settings.top_p},
              softmax);
  }
  return softmax;
}

// Lays out the threads' sums of mass(logit, token), which is 0 for a logit below `least`.
template <class Mass>
__device__ __forceinline__ Span weigh(RowCluster &cluster, Stretch &stretch, float least,
                                      Mass mass) {
  uint64_t sum = 0;
  stretch.for_kept(least,
                   [&](float logit, int token) NBK_INLINE_LAMBDA { sum += mass(logit, token); });
  return cluster.lay_out(sum);
}

// Writes the token that `bits` draw, given a total above 0 from `weigh`. That tells which warp's
// stretch it is in. The warp's whole block then shares that stretch, in the order of its tokens.
template <class Mass>
__device__ __forceinline__ void draw(const nbk_rows &out, RowCluster &cluster,
                                     const Stretch &stretch, Span span, uint64_t bits, Mass mass) {
  ClusterMemory &memory = cluster.memory;
  uint64_t place = nbk_place_of_draw(bits, span.total);
  const uint64_t warp_start = __shfl_sync(~0U, span.start, 0);
  if (span.holds(place)) {
    memory.found_index = stretch.start;
    memory.found_place = place - warp_start;
  }
  if (!__syncthreads_or(span.holds(place))) return;

  place = memory.found_place;
  const auto start = static_cast<int>(memory.found_index);
  const int count = (stretch.length + kRowThreads - 1) / kRowThreads;
  const int first = start + static_cast<int>(threadIdx.x) * count;
  const int end = min(first + count, min(start + stretch.length, stretch.logits.vocabulary));
  const auto mass_at = [&](int token) NBK_INLINE_LAMBDA {
    return mass(read_logit(stretch.logits, stretch.row, token), token);
  };
  uint64_t sum = 0;
#pragma unroll 1
  for (int token = first; token < end; ++token) sum += mass_at(token);
  span = cluster.lay_out_in_block(sum);
  if (!span.holds(place)) return;
  int token = first;
#pragma unroll 1
  for (sum = span.start; token < end - 1; ++token) {
    sum += mass_at(token);
    if (sum > place) break;
  }
  nbk_set_index_in(&out, 0, stretch.row, token);
}

}  // namespace nbk::sample

#endif  // CPP_KERNELS_SAMPLING_SAMPLE_DRAW_CUH
