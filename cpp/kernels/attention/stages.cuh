// A warp's queue of tiles on their way into its shared memory.
#ifndef CPP_KERNELS_ATTENTION_STAGES_CUH
#define CPP_KERNELS_ATTENTION_STAGES_CUH

#include <type_traits>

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
    for (; started_ < min(V::kStages, ring.listed()); ++started_) {
      start<Keys>(job, ring, started_);
      start<Values>(job, ring, started_);
    }
  }

  // Gives one side of the current tile's stage, which has been read, to the next tile in line.
  template <class Own>
  __device__ __forceinline__ void refill(const Job &job, const Ring &ring) {
    __syncwarp();
    if (V::kStages >= ring.listed()) return;
    start<Own>(job, ring, V::kStages);
    if (std::is_same_v<Own, Values>) ++started_;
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
  template <class Own>
  __device__ __forceinline__ void start(const Job &job, const Ring &ring, int tiles_ahead) const {
    constexpr int kSide = std::is_same_v<Own, Values>;
    const typename Own::Copy copy(ring.heads_at(kSide, tiles_ahead));
    copy.begin(job.sides[kSide], stage_of(ring, tiles_ahead) + kSide * V::kKeyBytes);
    if (kSide) asm volatile("cp.async.commit_group;" ::: "memory");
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
