// A ring of stages in shared memory, which producer warps fill and consumer warps empty. Each stage
// has two mbarriers, and one pass round the ring is one phase of each.
#ifndef CPP_KERNELS_COMMON_DEVICE_PIPELINE_CUH
#define CPP_KERNELS_COMMON_DEVICE_PIPELINE_CUH

#include "cpp/kernels/common/device/ptx/mbarrier.cuh"
#include "cpp/kernels/common/device/ptx/pdl.cuh"

namespace nbk {

// One stage's barriers, as an array of them lies in shared memory.
struct Stage {
  static constexpr int kBytes = 16;

  uint32_t address;

  __device__ __forceinline__ Stage after(int stages) const { return {address + stages * kBytes}; }
  __device__ __forceinline__ Mbarrier full() const { return {address}; }
  __device__ __forceinline__ Mbarrier empty() const { return {address + 8}; }
};

// A producer warp's way round the ring.
class PipelineProducer {
 public:
  __device__ __forceinline__ PipelineProducer(Stage first, int stages)
      : first_(first), stages_(stages) {}

  // Calls start(iteration, stage, full barrier) for each iteration before `end`, as stages fall
  // empty.
  template <class Start>
  __device__ __forceinline__ void until(int end, Start start) {
#pragma unroll 1
    for (; iteration_ < end; ++iteration_) {
      const Stage barriers = first_.after(stage_);
      if (iteration_ == stages_) wait_for_earlier_kernels();  // Polling would slow them.
      barriers.empty().wait(parity_);
      start(iteration_, stage_, barriers.full());
      __syncwarp();
      barriers.full().arrive();
      parity_ ^= stage_ == stages_ - 1;
      stage_ = stage_ == stages_ - 1 ? 0 : stage_ + 1;
    }
  }

 private:
  Stage first_;
  int stages_;
  int iteration_ = 0;
  int stage_ = 0;
  uint32_t parity_ = 1;  // Of a phase before the first, so the first pass does not wait.
};

}  // namespace nbk

#endif  // CPP_KERNELS_COMMON_DEVICE_PIPELINE_CUH
