// A warp's stretch of a row of logits, and the passes over it. Stretches follow the order of the
// cluster's warps, and a warp's lanes take its packets in turn.
#ifndef CPP_KERNELS_SAMPLING_STRETCH_CUH
#define CPP_KERNELS_SAMPLING_STRETCH_CUH

#include "cpp/kernels/sampling/row_cluster.cuh"

namespace nbk {

constexpr int kStep = kWarp * kLogits;  // From one packet of a thread to its next.

// Leaves out NaN, unless all are.
__device__ __forceinline__ float greatest_of(const Floats<kLogits> &values) {
  float greatest = values.of[0];
#pragma unroll
  for (int i = 1; i < kLogits; ++i) greatest = fmaxf(greatest, values.of[i]);
  return greatest;
}

// What a first pass tells of the whole row.
struct Survey {
  uint64_t best;  // The rank of the greatest logit, with the first token of its packet.
  float bound;    // Top-k keeps nothing below it.

  __device__ float peak() const { return nbk_logit_of_rank(best); }
};

struct Stretch {
  const nbk_logits &logits;
  int64_t row;
  int length;  // Of every warp's stretch, were the vocabulary endless.
  int start;
  int end;
  // The rest is of this thread's packets. Bit i is clear if packets i, i + 32 and so on are known
  // to hold nothing that is kept.
  uint32_t live = 0;
  float peak = -INFINITY;
  int peak_packet = 0;  // The first token of the first packet that has the peak.

  // Also starts the logits on their way, so that a thread's loads need not wait in turn for DRAM.
  __device__ __forceinline__ Stretch(const RowCluster &cluster, const nbk_logits &logits)
      : logits(logits), row(cluster.row) {
    constexpr int kPrefetched = 32 * kStep;
    constexpr int kInLine = 32;  // Of f32, in 128 bytes.
    const int all_steps = cluster.blocks * kWarp * kStep;
    length = (logits.vocabulary + all_steps - 1) / all_steps * kStep;
    start = (cluster.rank * kWarp + warp_index()) * length;
    end = min(start + length, logits.vocabulary);
    const int last = min(end, start + kPrefetched);
    for (int token = start + lane_index() * kInLine; token < last; token += kWarp * kInLine)
      prefetch(nbk_address_in(&logits.values, row, token));
  }

  __device__ int first() const { return start + lane_index() * kLogits; }

  // The first pass, for the whole block. It reports a NaN, and ends with a barrier.
  __device__ __forceinline__ void find_peak() {
    bool has_nan = false;
    peak_packet = first();
#pragma unroll 1
    for (int token = first(); token < end; token += kStep) {
      const auto values = read_logits(logits, row, token);
#pragma unroll
      for (const float logit : values.of) has_nan |= isnan(logit);
      const float greatest = greatest_of(values);
      if (greatest > peak) {
        peak = greatest;
        peak_packet = token;
      }
      live = live << 1 | 1;
    }
    if (__syncthreads_or(has_nan) && threadIdx.x == 0)
      nbk_report_fault(logits.faults, NBK_NAN_LOGIT);
  }

  // After find_peak. It reports a row in which all is masked.
  __device__ __forceinline__ Survey survey(RowCluster &cluster, int top_k) const {
    // If k threads each have a logit that great, the row has k. A key's high half is close enough.
    uint32_t bound = nbk_key_of(-INFINITY);
    if (top_k > 0 && top_k <= kRowThreads) {
      const uint32_t key = nbk_key_of(peak);
      bound = 0;
#pragma unroll 1
      for (uint32_t bit = 1U << 31; bit >= 1U << 16; bit /= 2) {
        if (__syncthreads_count(key >= (bound | bit)) >= top_k) bound |= bit;
      }
    }
    const uint64_t in_block =
        warp_best(cluster.gather_warps(warp_best(nbk_rank_of(peak, peak_packet))));
    if (threadIdx.x < 2) cluster.post(lane_index(), threadIdx.x == 0 ? in_block : bound);
    cluster.publish();
    const uint64_t of_block = cluster.fetch(lane_index(), 0);
    bound = __reduce_max_sync(~0U, static_cast<uint32_t>(cluster.fetch(lane_index(), 1)));
    const uint64_t best = warp_best(of_block);
    if (cluster.is_leader()) nbk_check_best(&logits, best);
    return {best, nbk_logit_of(bound)};
  }

  // The row's argmax, for any one thread.
  __device__ __forceinline__ int best_token(const Survey &survey) const {
    const int packet = nbk_token_of(survey.best);
    const auto values = read_logits(logits, row, packet);
    int token = packet;
#pragma unroll
    for (int i = kLogits - 1; i >= 0; --i) {
      if (nbk_key_of(values.of[i]) == survey.best >> 32) token = packet + i;
    }
    return token;
  }

  // Calls visit(logit, token) for the thread's logits of `least` and more, in no set order. `least`
  // is above -infinity, and never falls from one call to the next.
  template <class Visit>
  __device__ __forceinline__ void for_kept(float least, Visit visit) {
    uint32_t left = peak >= least ? live : 0;
    live = 0;
    for (; left; left &= left - 1) {
      const int bit = __ffs(static_cast<int>(left)) - 1;
#pragma unroll 1
      for (int token = first() + bit * kStep; token < end; token += 32 * kStep) {
        const auto values = read_logits(logits, row, token);
        if (!(greatest_of(values) >= least)) continue;
        live |= 1U << bit;
#pragma unroll
        for (int i = 0; i < kLogits; ++i) {
          if (values.of[i] >= least) visit(values.of[i], token + i);
        }
      }
    }
  }
};

}  // namespace nbk

#endif  // CPP_KERNELS_SAMPLING_STRETCH_CUH
