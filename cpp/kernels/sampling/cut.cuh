// The search of cut.h, by a row's cluster.
#ifndef CPP_KERNELS_SAMPLING_CUT_CUH
#define CPP_KERNELS_SAMPLING_CUT_CUH

#include "cpp/kernels/sampling/cut.h"
#include "cpp/kernels/sampling/stretch.cuh"

namespace nbk {

static_assert(NBK_BINS <= kMostPosted, "a block posts all its bins");

// One block's. Most logits can share a bin, and would queue for it, so each bin has copies.
struct Histogram {
  static constexpr int kThreadsOfBin = kRowThreads / NBK_BINS;
  static constexpr int kCopies = 4 * kThreadsOfBin;

  // In halves, because shared memory has no 64-bit atomic add. A thread clears and reads four.
  alignas(16) uint32_t low[NBK_BINS * kCopies];
  alignas(16) uint32_t high[NBK_BINS * kCopies];

  __device__ static uint4 &own(uint32_t *half) {
    return reinterpret_cast<uint4 *>(half)[threadIdx.x];
  }

  __device__ void clear() { own(low) = own(high) = uint4{}; }

  __device__ __forceinline__ void add(uint32_t bin, uint64_t amount) {
    const uint32_t at = bin * kCopies + threadIdx.x % kCopies;
    const uint32_t before = atomicAdd(&low[at], static_cast<uint32_t>(amount));
    const auto carry = static_cast<uint32_t>((before + amount) >> 32);
    if (carry) atomicAdd(&high[at], carry);
  }

  // That of bin threadIdx.x / kThreadsOfBin, for whole warps.
  __device__ __forceinline__ uint64_t sum() {
    const uint4 lows = own(low);
    const uint4 highs = own(high);
    uint64_t sum = uint64_t{highs.x + highs.y + highs.z + highs.w} << 32;
    sum += uint64_t{lows.x} + lows.y + lows.z + lows.w;
#pragma unroll
    for (int distance = 1; distance < kThreadsOfBin; distance *= 2)
      sum += __shfl_xor_sync(~0U, sum, distance);
    return sum;
  }
};

// As nbk_cut_cpu.
__device__ __forceinline__ bool apply_cut(RowCluster &cluster, Stretch &stretch,
                                          Histogram &histogram, nbk_cut cut, nbk_softmax &softmax) {
  constexpr int kThreadsOfBin = Histogram::kThreadsOfBin;
  const auto bin = static_cast<int>(threadIdx.x / kThreadsOfBin);
  const auto in_bin = static_cast<int>(threadIdx.x % kThreadsOfBin);
  nbk_search search = nbk_open_search(&softmax, stretch.logits.values.dtype);
  uint64_t place = 0;
#pragma unroll 1
  for (bool is_first = true, is_found = false; !is_found; is_first = false) {
    histogram.clear();
    __syncthreads();
    const float high = nbk_logit_of(search.high);
    stretch.for_kept(nbk_logit_of(search.low), [&](float logit, int) NBK_INLINE_LAMBDA {
      if (logit <= high)
        histogram.add(nbk_bin_of(&search, logit), nbk_amount_of(&softmax, cut, logit));
    });
    __syncthreads();
    const uint64_t in_block = histogram.sum();
    if (in_bin == 0) cluster.post(bin, in_block);
    cluster.publish();

    // Every block adds up all the histograms, and comes to the same bin.
    uint64_t amount = 0;
#pragma unroll
    for (int done = 0; done < kMostRowBlocks; done += kThreadsOfBin)
      amount += cluster.fetch(done + in_bin, bin);
    const Span span = cluster.lay_out_in_block(amount);
    if (is_first) place = nbk_place_of_cut(cut, span.total);
    if (place >= span.total) return false;
    const uint64_t bin_start = __shfl_sync(~0U, span.start, lane_index() - in_bin);
    if (span.holds(place)) {
      cluster.memory.found_index = bin;
      cluster.memory.found_place = place - bin_start;
    }
    __syncthreads();
    place = cluster.memory.found_place;
    is_found = nbk_narrow_search(&search, static_cast<uint32_t>(cluster.memory.found_index));
  }
  softmax.least = nbk_logit_of(search.high);
  return true;
}

}  // namespace nbk

#endif  // CPP_KERNELS_SAMPLING_CUT_CUH
