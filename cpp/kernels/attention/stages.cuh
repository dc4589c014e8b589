// A warp's queue of tiles on their way into its shared memory.
#ifndef CPP_KERNELS_ATTENTION_STAGES_CUH
#define CPP_KERNELS_ATTENTION_STAGES_CUH

#include "cpp/kernels/attention/heads.cuh"
#include "cpp/kernels/attention/ring.cuh"

namespace nbk::attention {

template <class V>
class Stages {
 public:
  using Keys = Heads<V::kHead, V::kKeys, kKeyLanes>;
  using Values = Heads<V::kHead, V::kValues, kValueLanes>;

  // Copies skip what is past the end of a short head, which must not be NaN in K.
  __device__ __forceinline__ static void clear(const Job &job, uint32_t warps_at) {
    if (job.sides[0].head_bytes == Keys::kBytes) return;
#pragma unroll 1
    for (int at = lane_index() * 16; at < job.stages * V::kStageBytes; at += kWarp * 16)
      shared<uint4>(warps_at + job.stages_at + at) = {};
  }

  __device__ __forceinline__ Stages(const Job &job, uint32_t warps_at) : at_(warps_at + job.stages_at) {}

  // Starts as many tiles as are listed and have room. The ring's first `taken` have been read.
  __device__ __forceinline__ void fill(const Job &job, const Ring &ring, int taken) {
    __syncwarp();
#pragma unroll 1
    for (; started_ < min(job.stages, ring.listed() - taken); ++started_) {
      const int stage = first_ + started_;
      const uint32_t to = at_ + (stage < job.stages ? stage : stage - job.stages) * V::kStageBytes;
      const typename Keys::Copy keys(ring.heads_at(0, taken + started_));
      const typename Values::Copy values(ring.heads_at(1, taken + started_));
      keys.begin(job.sides[0], to);
      values.begin(job.sides[1], to + V::kKeyBytes);
      asm volatile("cp.async.commit_group;" ::: "memory");
    }
  }

  // Waits for the oldest tile, and returns where it is until the next `fill`.
  __device__ __forceinline__ uint32_t take(const Job &job) {
    static_assert(kLegRounds == 4, "no more stages than that are ever listed");
    --started_;
    wait_for_all_but<3>();
    if (started_ < 3) wait_for_all_but<2>();
    if (started_ < 2) wait_for_all_but<1>();
    if (started_ < 1) wait_for_all_but<0>();
    __syncwarp();
    const uint32_t stage = at_ + first_ * V::kStageBytes;
    first_ = first_ + 1 == job.stages ? 0 : first_ + 1;
    return stage;
  }

 private:
  template <int kTiles>
  __device__ __forceinline__ static void wait_for_all_but() {
    asm volatile("cp.async.wait_group %0;" ::"n"(kTiles) : "memory");
  }

  uint32_t at_;
  int first_ = 0;
  int started_ = 0;
};

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_STAGES_CUH
