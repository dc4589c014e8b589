// RMS norm, in an order of summation that does not depend on the shape of the block. Runs of 256
// columns are dealt to 32 strands in turn; a warp sums a strand, and then any warp the strands.
#ifndef CPP_KERNELS_MATMUL_NORM_CUH
#define CPP_KERNELS_MATMUL_NORM_CUH

#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/rows.cuh"
#include "cpp/kernels/common/shared.cuh"
#include "cpp/kernels/matmul/job.cuh"

namespace nbk {

constexpr int kPiece = 8;  // The elements of x in 16 bytes.
constexpr int kRun = kPiece * kWarp;

// For the first `warps` of a block. `strands` is shared memory for NBK_STRANDS floats.
__device__ __forceinline__ void sum_squares(const Input &input, int64_t token, int warps, uint32_t strands) {
#pragma unroll 1
  for (int strand = warp_index(); strand < NBK_STRANDS && strand * kRun < input.columns;
       strand += warps) {
    float sum = 0;
#pragma unroll 1
    for (int column = strand * kRun + lane_index() * kPiece; column < input.columns;
         column += NBK_STRANDS * kRun) {
      float values[kPiece];
      read_floats(input.x, token, column, input.columns - column, values);
#pragma unroll
      for (const float value : values) sum = fmaf(value, value, sum);
    }
    sum = warp_sum(sum);
    if (lane_index() == 0) shared<float>(strands + strand * 4) = sum;
  }
}

// For a whole warp, after a barrier.
__device__ __forceinline__ float inverse_rms(const Input &input, uint32_t strands) {
  const bool exists = lane_index() * kRun < input.columns;
  const float sum = warp_sum(exists ? shared<float>(strands + lane_index() * 4) : 0.0F);
  return rsqrtf(__fdiv_rn(sum, static_cast<float>(input.columns)) + input.epsilon);
}

__device__ __forceinline__ float normalise(float value, float inverse, float weight) {
  return value * inverse * weight;
}

// A piece of a row. Columns past its end are zero.
template <nbk_dtype kX>
__device__ __forceinline__ uint4 normalised_piece(const Input &input, int64_t token, int column,
                                                  float inverse) {
  const int count = input.columns - column;
  float values[kPiece];
  float weights[kPiece];
  read_floats(input.norm, 0, column, count, weights);
  read_floats(input.x, token, column, count, values);
#pragma unroll
  for (int i = 0; i < kPiece; ++i)
    values[i] = i < count ? normalise(values[i], inverse, weights[i]) : 0.0F;
  uint32_t words[4];
  nbk_pack(kX, words, values, kPiece, NBK_OVERFLOW_NONFINITE);
  return {words[0], words[1], words[2], words[3]};
}

}  // namespace nbk

#endif  // CPP_KERNELS_MATMUL_NORM_CUH
