// What a direct kernel brings into shared memory: the weights through a ring, and its input whole.
#ifndef CPP_KERNELS_MOE_DIRECT_LOADS_CUH
#define CPP_KERNELS_MOE_DIRECT_LOADS_CUH

#include "cpp/kernels/common/device/row_copy.cuh"
#include "cpp/kernels/moe/direct/routing.cuh"

namespace nbk::moe::direct {

// For the producer warp: a lane for each choice, which is held if the lane is in `held`.
__device__ __forceinline__ void start_stage(uint32_t to, const uint8_t *stack, int64_t from,
                                            int bytes, uint32_t held,
                                            [[maybe_unused]] bool is_read_once, Mbarrier full) {
#if __CUDA_ARCH__ >= 900
  if (is_elected()) expect_bytes(full, bytes * __popc(held));
  if (held >> lane_index() & 1)
    tma_load_bulk(to + lane_index() * bytes, stack + from, bytes, is_read_once, full);
#else
  for (; held; held &= held - 1) {
    const int choice = __ffs(static_cast<int>(held)) - 1;
    const uint8_t *own = stack + __shfl_sync(~0U, from, choice);
    copy_rows_async({to + choice * bytes, 0, own, 0, 1, bytes, bytes}, full);
  }
#endif
}

// For the producer warp.
__device__ __forceinline__ void copy_weights(const Params &params, const Block &block) {
  const nbk_weight_layout &layout = params.layout;
  const int bytes = block.tiles * layout.packed_tile_bytes;
  const int64_t step = int64_t{layout.tiles} * layout.packed_tile_bytes;
  const int stages = params.config.stages;
  Routing routing(params, block);
  const auto wait = [&] {
    if (params.is_up) wait_for_earlier_kernels();
    allow_next_kernel();
  };
  warm_icache_and_run<kCanOverlap>(wait, [&](bool is_live) NBK_INLINE_LAMBDA {
    const int expert = routing.choose(is_live);
    const uint32_t held =
        __ballot_sync(~0U, is_live && expert >= 0 && lane_index() < block.choices);
    int64_t from = nbk_expert_tiles(&params.stack, nbk_max(expert, 0)) - params.stack.data +
                   int64_t{block.first_tile} * layout.packed_tile_bytes;
    const auto start = [&](int k_tile, int stage, Mbarrier full) NBK_INLINE_LAMBDA {
      start_stage(stage_address(params, stage), params.stack.data, from, bytes, held,
                  params.plan.tokens == 1, full);
      from += step;
    };
    PipelineProducer pipeline(is_live ? SharedStorage::stage(0) : spare_stage(), stages);
    const int before_weighing = params.is_up ? layout.k_tiles : nbk_min(layout.k_tiles, stages);
    pipeline.until(is_live ? before_weighing : 1, start);
    if (!is_live || params.is_up) return;
    routing.weigh();
    pipeline.until(layout.k_tiles, start);
  });
  cp_async_wait_all();
}

// For `threads` together. The rest of the padded bytes become zeros.
__device__ __forceinline__ void start_row(uint32_t to, const uint8_t *from, int bytes, int padded,
                                          int thread, int threads) {
#pragma unroll 1
  for (int at = thread * 16; at < padded; at += threads * 16)
    cp_async_16(to + at, at < bytes ? from + at : from, at < bytes);
}

// For the consumer warps together, ahead of a barrier. The bits are those of the sort's norm.
template <nbk_dtype kX>
__device__ __forceinline__ void normalise_x(const Params &params, int warp) {
  const RmsInput &input = params.input;
  const uint32_t x = shared_memory() + params.own.x_at;
  const uint32_t partials = SharedStorage::affines() + offsetof(Exchange, rms_partials);
  const auto read = [&](int column) {
    return read_packet<kPiece>(&shared<uint4>(x + column * 2), kX);
  };
  sync_first_warps(params.own.warps);
  if (warp < NBK_RMS_PARTIALS) sum_squares(input.columns, warp, partials, read);
  sync_first_warps(params.own.warps);
  const float inverse = inverse_rms(input, partials);
#pragma unroll 1
  for (auto column = static_cast<int>(threadIdx.x * kPiece); column < input.columns;
       column += params.own.warps * kRun) {
    const uint32_t weights =
        shared_memory() + params.own.norm_at + column * static_cast<int>(input.norm.column_bytes);
    shared<uint4>(x + column * 2) =
        normalise<kX>(read(column), inverse,
                      read_packet<kPiece>(&shared<uint8_t>(weights), input.norm.dtype), kPiece);
  }
}

// For the consumer warps together.
__device__ __forceinline__ void start_x(const Params &params, const Block &block) {
  const RmsInput &input = params.input;
  const auto thread = static_cast<int>(threadIdx.x);
  const int threads = params.own.warps * kWarp;
  start_row(shared_memory() + params.own.x_at, nbk_address_in(&input.x, block.token, 0),
            input.columns * 2, params.own.x_pitch, thread, threads);
  const int bytes = input.norm.data ? input.columns * static_cast<int>(input.norm.column_bytes) : 0;
  start_row(shared_memory() + params.own.norm_at, input.norm.data, bytes, bytes, thread, threads);
}

}  // namespace nbk::moe::direct

#endif  // CPP_KERNELS_MOE_DIRECT_LOADS_CUH
