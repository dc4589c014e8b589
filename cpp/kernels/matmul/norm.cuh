// RMS norm, in an order of summation that does not depend on the shape of the block. Runs of 256
// columns are dealt to the strands in turn; a warp sums a strand, and then each thread the strands.
#ifndef CPP_KERNELS_MATMUL_NORM_CUH
#define CPP_KERNELS_MATMUL_NORM_CUH

#include "cpp/kernels/common/rows.cuh"
#include "cpp/kernels/common/shared.cuh"
#include "cpp/kernels/common/squares.h"
#include "cpp/kernels/matmul/job.cuh"

namespace nbk {

constexpr int kPiece = 8;  // The elements of x in 16 bytes.
constexpr int kRun = kPiece * kWarp;
using Piece = Floats<kPiece>;

// For a whole warp. `read` gives the piece at a column, with zeros past the end. `strands` is
// shared memory for NBK_STRANDS floats.
template <class Read>
__device__ __forceinline__ void sum_squares(int columns, int strand, uint32_t strands, Read read) {
  float sum = 0;
#pragma unroll 2
  for (int column = strand * kRun + lane_index() * kPiece; column < columns;
       column += NBK_STRANDS * kRun) {
    for (const float value : read(column).of) sum = fmaf(value, value, sum);
  }
  sum = warp_sum(sum);
  if (lane_index() == 0) shared<float>(strands + strand * 4) = sum;
}

__device__ __forceinline__ float inverse_rms(const Input &input, uint32_t strands) {
  float sum = 0;
  for (const float part : read_packet<NBK_STRANDS>(&shared<float>(strands), NBK_F32).of)
    sum += part;
  return rsqrtf(fmaf(nbk_guard_squares(sum), input.per_column, input.epsilon));
}

// Columns from `count` on are padding, and stay zero whatever the row holds.
template <nbk_dtype kX>
__device__ __forceinline__ uint4 normalise(Piece values, float inverse, const Piece &weights,
                                           int count) {
#pragma unroll
  for (int i = 0; i < kPiece; ++i)
    values.of[i] = i < count ? values.of[i] * inverse * weights.of[i] : 0.0F;
  uint32_t words[4];
  nbk_pack(kX, words, values.of, kPiece, NBK_OVERFLOW_NONFINITE);
  return {words[0], words[1], words[2], words[3]};
}

}  // namespace nbk

#endif  // CPP_KERNELS_MATMUL_NORM_CUH
