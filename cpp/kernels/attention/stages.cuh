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
    for (int at = lane_index() * 16; at < V::kStages * V::kStageBytes; at += kWarp * 16)
      shared<uint4>(warps_at + job.stages_at + at) = {};
  }

  __device__ __forceinline__ Stages(const Job &job, uint32_t warps_at)
      : at_(warps_at + job.stages_at) {}

  // Starts as many tiles as are listed and have room.
  __device__ __forceinline__ void fill(const Job &job, const Ring &ring) {
    __syncwarp();
#pragma unroll 1
    for (; started_ < min(V::kStages, ring.listed()); ++started_)
      start<true, true>(job, ring, started_);
  }

  // Gives sides of the current tile's stage, which have been read, to the next tile in line.
  template <bool kKeys, bool kValues>
  __device__ __forceinline__ void refill(const Job &job, const Ring &ring) {
    __syncwarp();
    if (V::kStages >= ring.listed()) return;
    start<kKeys, kValues>(job, ring, V::kStages);
    started_ += kValues;
  }

  // Waits for the ring's current tile, and returns where it is.
  __device__ __forceinline__ uint32_t take(const Ring &ring) {
    if (V::kStages > 1 && started_ == V::kStages) {
      wait_for_all_but<V::kStages - 1>();
    } else {
      wait_for_all_but<0>();
    }
    started_ = V::kStages == 1 ? 0 : started_ - 1;
    __syncwarp();
    return stage_of(ring, 0);
  }

 private:
  template <bool kKeys, bool kValues>
  __device__ __forceinline__ void start(const Job &job, const Ring &ring, int tiles_ahead) const {
    const typename Keys::Copy keys(ring.heads_at(0, tiles_ahead));
    const typename Values::Copy values(ring.heads_at(1, tiles_ahead));
    if (kKeys) keys.begin(job.sides[0], stage_of(ring, tiles_ahead));
    if (!kValues) return;
    values.begin(job.sides[1], stage_of(ring, tiles_ahead) + V::kKeyBytes);
    asm volatile("cp.async.commit_group;" ::: "memory");
  }

  __device__ __forceinline__ uint32_t stage_of(const Ring &ring, int tiles_ahead) const {
    return at_ + (ring.current() + tiles_ahead) % V::kStages * V::kStageBytes;
  }

  template <int kTiles>
  __device__ __forceinline__ static void wait_for_all_but() {
    asm volatile("cp.async.wait_group %0;" ::"n"(kTiles) : "memory");
  }

  uint32_t at_;
  int started_ = 0;
};

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_STAGES_CUH
