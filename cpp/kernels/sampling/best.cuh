// Reads logits, and finds the greatest rank among a block's.
#ifndef CPP_KERNELS_SAMPLING_BEST_CUH
#define CPP_KERNELS_SAMPLING_BEST_CUH

#include "cpp/kernels/common/device/rows.cuh"
#include "cpp/kernels/common/device/shared.cuh"
#include "cpp/kernels/sampling/choice.h"

namespace nbk {

constexpr int kLogits = 8;  // That a thread reads at once.

// Calls visit(logit, token) for the packets at first, first + stride and so on, up to `end`. The
// first two are multiples of kLogits.
template <class Visit>
__device__ __forceinline__ void for_logits(const nbk_choice &choice, int64_t row, int first,
                                           int end, int stride, Visit visit) {
  const nbk_rows &logits = choice.logits;
  for (int token = first; token < end; token += stride) {
    const auto values =
        read_floats<kLogits>(logits, nbk_address_in(&logits, row, token), end - token);
#pragma unroll
    for (int i = 0; i < kLogits; ++i) {
      if (token + i < end) visit(values.of[i], token + i);
    }
  }
}

__device__ __forceinline__ uint64_t better(uint64_t a, uint64_t b) { return a > b ? a : b; }

// Not __reduce_max_sync on each half: CUDA 12.1's ptxas puts the high half in the wrong register.
__device__ __forceinline__ uint64_t warp_best(uint64_t rank) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2)
    rank = better(rank, __shfl_xor_sync(~0U, rank, distance));
  return rank;
}

// For a whole block, once in a kernel. Each thread names its first packet, and gets the result.
// A NaN is reported.
template <int kThreads>
__device__ __forceinline__ uint64_t block_best(const nbk_choice &choice, int64_t row, int first,
                                               int stride) {
  constexpr int kWarps = kThreads / kWarp;
  __shared__ uint64_t of_warps[kWarps];
  // A thread's tokens ascend, so plain comparisons keep the first of its greatest logits.
  float peak = -INFINITY;
  int chosen = first;
  bool has_nan = false;
  for_logits(choice, row, first, choice.vocabulary, stride, [&](float logit, int token) {
    has_nan |= isnan(logit);
    if (!(logit > peak)) return;
    peak = logit;
    chosen = token;
  });
  const uint64_t best = warp_best(first < choice.vocabulary ? nbk_rank_of(peak, chosen) : 0);
  if (lane_index() == 0) of_warps[threadIdx.x / kWarp] = best;
  if (__syncthreads_or(has_nan) && threadIdx.x == 0) nbk_report_fault(choice.faults, NBK_NAN_LOGIT);
  return warp_best(of_warps[lane_index() % kWarps]);
}

}  // namespace nbk

#endif  // CPP_KERNELS_SAMPLING_BEST_CUH
