// A warp's queue of tiles on their way into its shared memory.
#ifndef CPP_KERNELS_ATTENTION_DECODE_STAGES_CUH
#define CPP_KERNELS_ATTENTION_DECODE_STAGES_CUH

#include "cpp/kernels/attention/decode/addresses.cuh"
#include "cpp/kernels/attention/decode/fragments.cuh"

namespace nbk::attention::decode {

template <class Config>
class Stages {
 public:
  using Keys = Fragments<Config::kHead, Config::kKeys, kKeyLanes>;
  using Values = Fragments<Config::kHead, Config::kValues, kValueLanes>;

  // Copies skip what is past the end of a short head, which must not be NaN in K.
  __device__ __forceinline__ static void clear(const Params &params, uint32_t warps_at) {
    if (params.kv[0].head_bytes == Keys::kBytes) return;
#pragma unroll 1
    for (int at = lane_index() * 16; at < Config::kStages * Config::kStageBytes; at += kWarp * 16)
      shared<uint4>(warps_at + params.stages_at + at) = {};
  }

  __device__ __forceinline__ Stages(const Params &params, uint32_t warps_at)
      : at_(warps_at + params.stages_at) {}

  // Starts as many tiles as are listed and have room.
  __device__ __forceinline__ void fill(const Params &params, const AddressRing &ring) {
    __syncwarp();
#pragma unroll 1
    for (; started_ < min(Config::kStages, ring.listed()); ++started_)
      start<true, true>(params, ring, started_);
  }

  // Gives K's or V's part of the current tile's stage, once it is read, to the next tile in line.
  template <bool kKeys, bool kValues>
  __device__ __forceinline__ void refill(const Params &params, const AddressRing &ring) {
    __syncwarp();
    if (Config::kStages >= ring.listed()) return;
    start<kKeys, kValues>(params, ring, Config::kStages);
    started_ += kValues;
  }

  // Waits for the ring's current tile, and returns where it is.
  __device__ __forceinline__ uint32_t take(const AddressRing &ring) {
    if (Config::kStages > 1 && started_ == Config::kStages) {
      cp_async_wait<Config::kStages - 1>();
    } else {
      cp_async_wait<0>();
    }
    started_ = Config::kStages == 1 ? 0 : started_ - 1;
    __syncwarp();
    return stage_of(ring, 0);
  }

 private:
  template <bool kKeys, bool kValues>
  __device__ __forceinline__ void start(const Params &params, const AddressRing &ring,
                                        int tiles_ahead) const {
    const typename Keys::Copy keys(ring.heads_at(0, tiles_ahead));
    const typename Values::Copy values(ring.heads_at(1, tiles_ahead));
    if (kKeys) keys.begin(params.kv[0], stage_of(ring, tiles_ahead));
    if (!kValues) return;
    values.begin(params.kv[1], stage_of(ring, tiles_ahead) + Config::kKeyBytes);
    cp_async_commit();
  }

  __device__ __forceinline__ uint32_t stage_of(const AddressRing &ring, int tiles_ahead) const {
    return at_ + (ring.current() + tiles_ahead) % Config::kStages * Config::kStageBytes;
  }

  uint32_t at_;
  int started_ = 0;
};

}  // namespace nbk::attention::decode

#endif  // CPP_KERNELS_ATTENTION_DECODE_STAGES_CUH
