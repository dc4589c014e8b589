// What both grouped matmuls share ahead of their mainloops: the scheduler, and the producer warps.
#ifndef CPP_KERNELS_MOE_PIPELINE_CUH
#define CPP_KERNELS_MOE_PIPELINE_CUH

#include "cpp/kernels/common/device/row_copy.cuh"
#include "cpp/kernels/matmul/codecs.cuh"
#include "cpp/kernels/moe/params.cuh"

namespace nbk::moe {

using matmul::SharedStorage;

constexpr int kProducers = 2;

// For a whole warp: calls use(work tile) for each of the block's. It lies in shared memory, where
// the matmul has its affines, and the next is fetched meanwhile.
template <class Use>
__device__ __forceinline__ void for_each_work_tile(const Params &params, Use use) {
  // The first matmul lets the second start only once the sort has ended.
  if (params.is_up) wait_for_earlier_kernels();
  allow_next_kernel();
  constexpr int kBytes = sizeof(nbk_expert_tile);
  const auto slot = [](uint32_t turn) {
    return SharedStorage::affines() + (threadIdx.x / kWarp * 2 + turn % 2) * kBytes;
  };
  const auto fetch = [&](uint32_t turn) {
    if (lane_index() == 0) cp_async_16(slot(turn), params.work + (turn * gridDim.x + blockIdx.x));
    cp_async_commit();
  };
  fetch(0);
#pragma unroll 1
  for (uint32_t turn = 0;; ++turn) {
    cp_async_wait<0>();
    __syncwarp();
    const nbk_expert_tile &work = shared<nbk_expert_tile>(slot(turn));
    if (uniform(work.tokens) == 0) break;
    fetch(turn + 1);
    use(work);
  }
  // Or a kernel with no work could end before those ahead of it.
  wait_for_earlier_kernels();
}

// Ahead of a __syncthreads.
__device__ __forceinline__ void set_up_barriers(const Params &params) {
  if (threadIdx.x >= params.config.stages) return;
  const Stage stage = SharedStorage::stage(static_cast<int>(threadIdx.x));
  stage.full().init(kProducers);
  stage.empty().init(NBK_CONSUMER_WARPS);
}

// For the consumer warps together.
template <nbk_dtype kX>
__device__ __forceinline__ void set_up_table(const Params &params) {
  if (!nbk_uses_table(params.layout.codec)) return;
  if (params.stack.has_table) wait_for_earlier_kernels();
  matmul::build_table<kX>(params, NBK_CONSUMER_WARPS);
}

// For one warp: a lane for each half of each row tile.
__device__ __forceinline__ void prefetch_biases(const Params &params, const nbk_expert_tile &work) {
  const nbk_rows &bias = params.bias[lane_index() % 2];
  const int tile = lane_index() / 2;
  if (bias.data && tile < work.tiles)
    prefetch(nbk_address_in(&bias, work.expert, int64_t{work.first_tile + tile} * NBK_HALF_TILE));
}

// Producer 0 copies the weights, and 1 the input. A K tile of either is one run of bytes, but for
// wgmma's two panels of 64 columns.
template <bool kHasTwoPanels>
__device__ __forceinline__ void produce(const Params &params, int producer) {
  const nbk_weight_layout &layout = params.layout;
  PipelineProducer pipeline(SharedStorage::stage(0), params.config.stages);
  int end = 0;
  for_each_work_tile(params, [&](const nbk_expert_tile &work) NBK_INLINE_LAMBDA {
    const auto copy = [](uint32_t to, const uint8_t *from, int bytes, bool is_read_once,
                         Mbarrier full) NBK_INLINE_LAMBDA {
      copy_rows_async({to, 0, from, 0, 1, bytes, bytes, false, is_read_once}, full);
    };
    end += layout.k_tiles;
    if (producer == 0) {
      const uint8_t *from = nbk_expert_tiles(&params.stack, work.expert) +
                            int64_t{work.first_tile} * layout.packed_tile_bytes;
      const int64_t step = int64_t{layout.tiles} * layout.packed_tile_bytes;
      const int bytes = work.tiles * layout.packed_tile_bytes;
      const bool is_read_once = work.is_read_once;
      pipeline.until(end, [&](int, int stage, Mbarrier full) NBK_INLINE_LAMBDA {
        copy(stage_address(params, stage) + params.config.stage.codes, from, bytes, is_read_once,
             full);
        from += step;
      });
    } else {
      const uint8_t *from = params.in.data + int64_t{work.first_row} * params.in.pitch;
      const int bytes = work.tokens * params.in.pitch;
      const int width = nbk_wgmma_width(work.tokens);
      prefetch_biases(params, work);
      wait_for_earlier_kernels();
      pipeline.until(end, [&](int, int stage, Mbarrier full) NBK_INLINE_LAMBDA {
#pragma unroll
        for (int panel = 0; panel <= int{kHasTwoPanels}; ++panel, from += params.in.panel_bytes)
          copy(stage_address(params, stage) + panel * width * kTileRowBytes, from, bytes, false,
               full);
      });
    }
  });
  cp_async_wait_all();
}

}  // namespace nbk::moe

#endif  // CPP_KERNELS_MOE_PIPELINE_CUH
