// A relay from one group of four warps to another, through kSlots places in shared memory.
#ifndef CPP_KERNELS_ATTENTION_TILED_RELAY_CUH
#define CPP_KERNELS_ATTENTION_TILED_RELAY_CUH

#include "cpp/kernels/attention/tiled/params.cuh"

namespace nbk::attention::tiled {

constexpr int kRelayWarps = 4;

template <int kSlots>
class Relay {
 public:
  // For the slot's sender or receiver: waits until it is theirs.
  __device__ __forceinline__ void wait(const Params &params, bool sends) const {
    Mbarrier{barriers(params) + (sends ? 8 : 0)}.wait(count_ / kSlots % 2 ^ sends);
  }

  // Gives it to the other side.
  __device__ __forceinline__ void pass(const Params &params, bool sends) {
    Mbarrier{barriers(params) + (sends ? 0 : 8)}.arrive();
    ++count_;
  }

  // Waits for the senders' other warps, which all do this once for each slot that they fill.
  __device__ __forceinline__ void meet_senders(const Params &params) const {
    const Mbarrier barrier = {control_at(params, offsetof(Control, team_barriers))};
    barrier.arrive();
    barrier.wait(count_ % 2);
  }

  template <class Slot>
  __device__ __forceinline__ Slot &slot(const Params &params) const {
    return shared<Slot>(shared_memory() + params.totals_at + count_ % kSlots * sizeof(Slot));
  }

 private:
  __device__ __forceinline__ uint32_t barriers(const Params &params) const {
    return control_at(params, offsetof(Control, relay_barriers)) + count_ % kSlots * Stage::kBytes;
  }

  uint32_t count_ = 0;
};

// From the scorers, for 16 rows of a KV tile. Each has a part of each array.
struct alignas(1024) RelayedWeights {
  uint4 weights[kRelayWarps][kWarp];  // Of 16 tokens, as a fragment.
  float4 totals[2][kWarp];            // Each lane's sum of probabilities, for either half.
  float4 maxes[kWarpRows];            // Each row's largest score.

  __device__ __forceinline__ float row_max(int half) const {
    const float4 four = maxes[half * 8 + lane_index() / 4];
    return fmaxf(fmaxf(four.x, four.y), fmaxf(four.z, four.w));
  }
};

}  // namespace nbk::attention::tiled

#endif  // CPP_KERNELS_ATTENTION_TILED_RELAY_CUH
