// The tiled kernels' arguments, and which part of a work tile a warp has.
#ifndef CPP_KERNELS_MATMUL_TILED_PARAMS_CUH
#define CPP_KERNELS_MATMUL_TILED_PARAMS_CUH

#include "cpp/kernels/common/device/dispatch.cuh"
#include "cpp/kernels/matmul/params.cuh"
#include "cpp/kernels/matmul/tiled/scheduler.cuh"

namespace nbk::matmul::tiled {

constexpr int kThreads = (NBK_CONSUMER_WARPS + NBK_PRODUCER_WARPS) * kWarp;
constexpr int kGroupWarps = NBK_CONSUMER_WARPS / 2;

// Each has kernels of its own, since they need different registers.
enum class Kind { kPlain, kNibbles, kBytes, kFp8 };

struct OwnParams {
  nbk_tiled_config config;
  BandScheduler scheduler;
  nbk_batch_steps steps;
  nbk_rows x_scales;
  Divisor x_group;
  bool streams_row_scales;  // Those of a matrix in place, or ones in their stead.
  bool streams_x_scales;    // If they vary along K.
  bool scales_vary_along_k;
  bool has_f32_scales;  // Aligned ones, in x and in matrices in place.
  bool has_x_map;
  float minus_zero;    // Hidden from the compiler, for SplitK.
  float4 *split_sums;  // With `uses_workspace`: [work tiles, splits, tokens / 8, consumer threads]
};

struct Params : OwnParams, matmul::Params {
  nbk_tensor_map x_map;  // [batch, M, K]
  // With `maps_packed`, for a last K iteration that lacks some splits. `tensor_maps` has the
  // others.
  nbk_tensor_map last_maps[2];
};

// A warpgroup has four tiles of one matrix, or two of each of a gated pair.
struct Slot {
  int matrix;
  int row;  // In the work tile.

  __device__ __forceinline__ Slot(const Params &params, int warp)
      : matrix(params.matrices > 1 ? warp / 2 % 2 : 0),
        row((params.matrices > 1 ? warp / kGroupWarps * 2 + warp % 2 : warp) * NBK_TILE) {}
};

__device__ __forceinline__ uint32_t stage_address(const Params &params, int stage) {
  return shared_memory() + params.config.stages_at + stage * params.config.stage.bytes;
}

template <class Tile>
__device__ __forceinline__ bool takes_rounds(const Params &params) {
  return Tile::kHasClusters && nbk_takes_rounds(&params.config);
}

// What one of the two tiled variants has compiled.
struct Kernels {
  bool has_wgmma;
  Kernel<Params> (*find)(nbk_dtype x, Kind kind, int tokens);
  Kernel<Params> (*find_adder)(nbk_dtype x);  // With wgmma.
};

bool supports(const Kernels &kernels, const nbk_matmul_plan &plan, const nbk_gpu &gpu);
nbk_status run(const Kernels &kernels, const nbk_matmul_plan &plan,
               const nbk_launch_context &context);
nbk_status load(const Kernels &kernels, nbk_queue queue);

template <const Kernels &kKernels>
constexpr Variant<nbk_matmul_plan> variant_of(int architecture = kPortable) {
  return {
      [](const nbk_matmul_plan &plan, const nbk_gpu &gpu) { return supports(kKernels, plan, gpu); },
      [](const nbk_matmul_plan &plan, const nbk_launch_context &context) {
        return run(kKernels, plan, context);
      },
      [](nbk_queue queue) { return load(kKernels, queue); }, architecture,
      [] {
        return reinterpret_cast<const void *>(
            kKernels.find(NBK_BF16, Kind::kPlain, NBK_MMA_SYNC_TILE_TOKENS));
      }};
}

}  // namespace nbk::matmul::tiled

#endif  // CPP_KERNELS_MATMUL_TILED_PARAMS_CUH
