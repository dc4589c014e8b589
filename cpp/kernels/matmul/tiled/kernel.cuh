// The tiled kernel: persistent, warp-specialised blocks. `Tile` is MmaSyncTile or sm90a's
// WgmmaTile.
#ifndef CPP_KERNELS_MATMUL_TILED_KERNEL_CUH
#define CPP_KERNELS_MATMUL_TILED_KERNEL_CUH

#include "cpp/kernels/matmul/tiled/mainloop.cuh"
#include "cpp/kernels/matmul/tiled/scales.cuh"
#include "cpp/kernels/matmul/tiled/split_k.cuh"
#include "cpp/kernels/matmul/tiled/store.cuh"

namespace nbk::matmul::tiled {

template <class Tile>
__device__ __forceinline__ void sync_cluster_or_block([[maybe_unused]] const Params &params) {
#if __CUDA_ARCH__ >= 900
  if constexpr (Tile::kHasClusters) {
    if (nbk_cluster_blocks(&params.config) > 1) return cluster_sync();
  }
#endif
  __syncthreads();
}

// A block must stay while others in its cluster can still arrive at its barriers.
template <class Tile>
__device__ __forceinline__ void leave_cluster([[maybe_unused]] const Params &params) {
#if __CUDA_ARCH__ >= 900
  if constexpr (Tile::kHasClusters) {
    if (nbk_cluster_blocks(&params.config) > 1) cluster_sync();
  }
#endif
}

template <class Tile>
__device__ __forceinline__ void consume(const Params &params) {
  PipelineConsumer<Tile> pipeline;
#pragma unroll 1
  for (uint32_t next = 0; params.scheduler.has(next); ++next) {
    typename Mainloop<Tile>::Sums total;
    const KRange range =
        Tile::kHasClusters ? params.scheduler.k_range(next) : KRange{0, params.layout.k_tiles};
    Mainloop<Tile>::run(params, pipeline, range, total);
    // What follows from the turn is worked out only now, to leave the mainloop its registers.
    const uint32_t turn = pin_register(next);
    if (takes_rounds<Tile>(params)) {
      if (Tile::kKind != Kind::kFp8 && params.config.uses_workspace) {
        SplitK<Tile>::write(params, turn, total);
        continue;
      }
      SplitK<Tile>::add(params, turn, total);
      if (params.scheduler.round(turn + 1) > 0) continue;
    }
    const BatchTile work = own_part(params, turn, Tile::kTokens >> params.config.split_shift);
    if (work.tokens <= 0) continue;
    if constexpr (Tile::kKind == Kind::kFp8) {
      // Without columns, x may have no scales.
      if (!params.streams_x_scales && params.columns > 0) scale_tokens(params, work, total);
    }
    Store<Tile::kKind == Kind::kFp8 ? NBK_BF16 : Tile::kX, Tile::kTokens / 2>::run(params, work,
                                                                                   total);
  }
}

template <class Tile>
__global__ void __launch_bounds__(kThreads, Tile::kBlocks)
    multiply_tiles(const __grid_constant__ Params params) {
  const nbk_tiled_config &config = params.config;
  const int warp = warp_index();
  const bool has_scale_producer = streams_scales(params, Tile::kKind);
  allow_next_kernel();
  if (threadIdx.x < config.stages) {
    const Stage stage = SharedStorage::stage(static_cast<int>(threadIdx.x));
    stage.full().init(2 + Producer<Tile>::kWarpsForX + has_scale_producer);
    stage.empty().init(NBK_CONSUMER_WARPS, config.multicast ? NBK_CONSUMER_WARPS : 0);
  }
  if (warp == 1 && lane_index() < 2) warpgroup_barrier(lane_index()).init(kGroupWarps);
  if (Tile::kHasClusters && warp == 2) SplitK<Tile>::init(params);
  sync_cluster_or_block<Tile>(params);

  if (warp >= NBK_CONSUMER_WARPS) {
    Tile::become_producer();
    const int role = warp - NBK_CONSUMER_WARPS;
    if (role < 2) {
      Producer<Tile>::copy_weights(params, role);
    } else if (role < 2 + Producer<Tile>::kWarpsForX) {
      Producer<Tile>::copy_x(params, role - 2);
    } else if (has_scale_producer) {
      ScaleProducer<Tile>::run(params);
    }
    cp_async_wait_all();
    leave_cluster<Tile>(params);
  } else {
    Tile::become_consumer();
    wait_for_earlier_kernels();
    if constexpr (Tile::kKind == Kind::kNibbles || Tile::kKind == Kind::kBytes) {
      if (nbk_uses_table(params.layout.codec)) build_table<Tile::kX>(params, NBK_CONSUMER_WARPS);
    }
    consume<Tile>(params);
    leave_cluster<Tile>(params);
  }
}

}  // namespace nbk::matmul::tiled

#endif  // CPP_KERNELS_MATMUL_TILED_KERNEL_CUH
