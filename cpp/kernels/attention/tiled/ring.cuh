// A warp's place in the ring of stages.
#ifndef CPP_KERNELS_ATTENTION_TILED_RING_CUH
#define CPP_KERNELS_ATTENTION_TILED_RING_CUH

#include "cpp/kernels/attention/tiled/params.cuh"

namespace nbk::attention::tiled {

template <class Shape>
class Ring {
 public:
  static constexpr int kStageBytes = Shape::kTile * Shape::kKey * 2;

  __device__ __forceinline__ explicit Ring(uint32_t parity) : parity_(parity) {}

  __device__ __forceinline__ uint32_t data(const Params &params) const {
    return shared_memory() + params.stages_at + index_ * kStageBytes;
  }

  __device__ __forceinline__ uint32_t notes_at(const Params &params) const {
    return shared_memory() + params.notes_at + index_ * params.notes_bytes;
  }

  __device__ __forceinline__ StageNotes<Shape::kTile> &notes(const Params &params) const {
    return shared<StageNotes<Shape::kTile>>(notes_at(params));
  }

  __device__ __forceinline__ Stage barriers(const Params &params) const {
    return Stage{control_at(params, offsetof(Control, stage_barriers))}.after(index_);
  }

  __device__ __forceinline__ Mbarrier landed(const Params &params) const {
    return {control_at(params, offsetof(Control, landed_barriers)) + index_ * 8};
  }

  __device__ __forceinline__ uint32_t parity() const { return parity_; }

  __device__ __forceinline__ void advance(const Params &params) {
    parity_ ^= index_ == params.stages - 1;
    index_ = index_ == params.stages - 1 ? 0 : index_ + 1;
  }

  // For a whole warp of producers. Neither waits.
  __device__ __forceinline__ bool is_empty(const Params &params) const {
    return has_ended(barriers(params).empty());
  }

  __device__ __forceinline__ bool has_landed(const Params &params) const {
    return has_ended(landed(params));
  }

  // The rest is for consumers.
  __device__ __forceinline__ void wait(const Params &params) const {
    barriers(params).full().wait(parity_);
  }

  __device__ __forceinline__ uint4 missing(const Params &params) const {
    return shared<uint4>(notes_at(params));
  }

  // For a whole warp: whether the cache had all the pages of a stage of K, from its `missing`.
  __device__ __forceinline__ static bool is_whole(uint4 words) {
    return __all_sync(~0U, !(words.x | words.y | words.z | words.w));
  }

  __device__ __forceinline__ void release(const Params &params) {
    barriers(params).empty().arrive();
    advance(params);
  }

 private:
  __device__ __forceinline__ bool has_ended(Mbarrier barrier) const {
    uint32_t ended;
    asm volatile(
        "{.reg .pred done; mbarrier.test_wait.parity.shared.b64 done, [%1], %2; selp.b32 %0, 1, 0, "
        "done;}"
        : "=r"(ended)
        : "r"(barrier.address), "r"(parity_)
        : "memory");
    return __all_sync(~0U, ended != 0);
  }

  int index_ = 0;
  uint32_t parity_;
};

}  // namespace nbk::attention::tiled

#endif  // CPP_KERNELS_ATTENTION_TILED_RING_CUH
