// What the norm's two kernels share. Both sum in the order of rms.cuh, and fuse no other product
// into a sum, so they give the same bits.
#ifndef CPP_KERNELS_LAYERS_RMS_NORM_CUDA_CUH
#define CPP_KERNELS_LAYERS_RMS_NORM_CUDA_CUH

#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/layers/fp8_rows.cuh"
#include "cpp/kernels/layers/rms_norm/plan.h"

namespace nbk::rms_norm {

constexpr int kMostThreads = NBK_RMS_PARTIALS * kWarp;
constexpr int kSweep = kMostThreads * kPiece;  // The columns from a thread's piece to its next.

// For a block that has one row: a warp for each partial sum that gets any column.
inline int threads_for(int columns) {
  return static_cast<int>(nbk_min(nbk_div_ceil(columns, kRun) * kWarp, kMostThreads));
}

enum Total { kValues, kSquares };

// Such a block calls this with each thread's own sum, once for each total.
template <Total kTotal>
__device__ __forceinline__ float block_sum(float own) {
  __shared__ __align__(16) float partials[NBK_RMS_PARTIALS];
  own = warp_sum(own);
  if (lane_index() == 0) partials[threadIdx.x / kWarp] = own;
  if (threadIdx.x < NBK_RMS_PARTIALS && threadIdx.x >= blockDim.x / kWarp)
    partials[threadIdx.x] = 0;
  __syncthreads();
  float sum = 0;
#pragma unroll
  for (const float partial : partials) sum += partial;
  return sum;
}

__device__ __forceinline__ float inverse_root(float squares, float per_column, float epsilon) {
  return rsqrtf(fmaf(nbk_guard_squares(squares), per_column, epsilon));
}

__device__ __forceinline__ void add(Piece &values, const Piece &others) {
#pragma unroll
  for (int i = 0; i < kPiece; ++i) values.of[i] += others.of[i];
}

__device__ __forceinline__ void multiply(Piece &values, float factor) {
#pragma unroll
  for (float &value : values.of) value = nbk_product(value, factor);
}

__device__ __forceinline__ void weigh(Piece &values, const Piece &weights, float offset) {
#pragma unroll
  for (int i = 0; i < kPiece; ++i) values.of[i] = nbk_product(values.of[i], weights.of[i] + offset);
}

bool fits_registers(const nbk_rms_norm_plan &plan);
nbk_status launch_in_registers(const nbk_rms_norm_plan &plan, const nbk_launch_context &context);
nbk_status preload_in_registers(nbk_queue queue);

}  // namespace nbk::rms_norm

#endif  // CPP_KERNELS_LAYERS_RMS_NORM_CUDA_CUH
