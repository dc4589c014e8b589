// Copies a producer warp's part of a KV tile by TMA. A box is one line of 16 tokens, so it also has
// the slots beside a work tile's first and last token.
#ifndef CPP_KERNELS_ATTENTION_TILED_BOXES_CUH
#define CPP_KERNELS_ATTENTION_TILED_BOXES_CUH

#include "cpp/kernels/attention/tiled/params.cuh"
#include "cpp/kernels/common/device/ptx/tma.cuh"

namespace nbk::attention::tiled {

template <int kTile>
class Boxes {
 public:
  // For a whole warp. A box with no page is outside the map, which gives zeros.
  __device__ __forceinline__ void find(const WorkTile &work, const Token &token) {
    is_read_once_ = __any_sync(~0U, work.is_read_once);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int page = lane_index() / kBoxTokens == i ? token.slot.page : -1;
      corners_[i] = {0, __shfl_sync(~0U, static_cast<int>(token.slot.token), i * kBoxTokens),
                     uniform(token.head), __reduce_max_sync(~0U, page)};
    }
  }

  // For a whole warp, which arrives at `done`. What is read once leaves L2 first, or it would push
  // out the kernel's own code.
  template <int kMostPanels>
  __device__ __forceinline__ void copy([[maybe_unused]] const nbk_tensor_map *map,
                                       [[maybe_unused]] uint32_t to, [[maybe_unused]] int panels,
                                       Mbarrier done) const {
#if __CUDA_ARCH__ >= 900
    to = uniform(to + static_cast<int>(threadIdx.x / kWarp) * kWarpTokens * kLine);
    done.address = uniform(done.address);
    const auto for_boxes = [&](auto load) NBK_INLINE_LAMBDA {
#pragma unroll
      for (int i = 0; i < kMostPanels * kCount; ++i) {
        if (i / kCount >= panels) break;
        int4 corner = corners_[i % kCount];
        corner.x = i / kCount * kLine;
        load(to + (i / kCount * kTile + i % kCount * kBoxTokens) * kLine, corner);
      }
    };
    if (is_elected()) {
      expect_bytes(done, panels * kWarpTokens * kLine);
      if (is_read_once_) {
        for_boxes([&](uint32_t at, int4 corner) { tma_load_once(at, map, corner, done); });
      } else {
        for_boxes([&](uint32_t at, int4 corner) { tma_load(at, map, corner, done); });
      }
    }
    __syncwarp();
#endif
    done.arrive();
  }

 private:
  static constexpr int kWarpTokens = kTile / kProducerWarps;
  static constexpr int kCount = kWarpTokens / kBoxTokens;

  int4 corners_[kCount];
  bool is_read_once_;
};

}  // namespace nbk::attention::tiled

#endif  // CPP_KERNELS_ATTENTION_TILED_BOXES_CUH
