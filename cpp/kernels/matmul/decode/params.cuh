// The decode kernel's arguments, and which share of a work tile a warp has.
#ifndef CPP_KERNELS_MATMUL_DECODE_PARAMS_CUH
#define CPP_KERNELS_MATMUL_DECODE_PARAMS_CUH

#include "cpp/kernels/matmul/decode/config.h"
#include "cpp/kernels/matmul/epilogue.cuh"
#include "cpp/kernels/matmul/params.cuh"
#include "cpp/kernels/matmul/tile_scheduler.cuh"

namespace nbk::matmul::decode {

struct OwnParams {
  nbk_matmul_config config;
  TileScheduler scheduler;
  EpilogueShape epilogue;
  int32_t whole_x_k_iters;  // That take one bulk copy for each token.
  // For matrices in place.
  bool streams_scales;        // A float for each row and K tile, and nothing else.
  bool gathers_quant_params;  // Any others that change along a row.
  bool gathers_codes;
};

// What a block needs to start comes first, ahead of the matrices and their tensor maps.
struct Params : OwnParams, matmul::Params {};

namespace slim {

struct OwnParams {
  Divisor outputs_of_token;  // That a block has room for.
  int32_t sums_bytes;        // Of a row of one token.
};

struct Params : decode::Params, OwnParams {};

// For sm_90a alone. `format` is an nbk_slim_format, and `warp_tile` an nbk_slim_tile.
Kernel<Params> kernel_for(nbk_dtype x, int format, int warp_tile);

}  // namespace slim

// A consumer warp. `tokens` is how many one has.
struct Warp {
  int index;
  int split;
  int n_warp;
  int first_token;

  __device__ __forceinline__ Warp(const Params &params, int warp, int tokens)
      : index(warp), split(warp & params.layout.splits - 1) {
    const nbk_matmul_config &config = params.config;
    const int rest = warp >> params.layout.split_shift;
    n_warp = rest >> config.m_warps_shift;
    first_token = (rest - (n_warp << config.m_warps_shift)) * tokens;
  }
};

// Completes when the norm's weights have arrived.
__device__ __forceinline__ Mbarrier norm_barrier() {
  return SharedStorage::extra_barriers().full();
}

// Hands the accumulators to an epilogue warp, or else the affines to the consumer warps.
__device__ __forceinline__ Mbarrier handover_barrier() {
  return SharedStorage::extra_barriers().empty();
}

// Twice the place in NBK_MATMUL_WARP_TILES, plus one for 4-bit weights.
Kernel<Params> f16_kernel(int index);
Kernel<Params> bf16_kernel(int index);

}  // namespace nbk::matmul::decode

#endif  // CPP_KERNELS_MATMUL_DECODE_PARAMS_CUH
