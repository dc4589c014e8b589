// RMS norm, in an order of summation that does not depend on the shape of the block. Runs of 256
// columns go to the partial sums in turn; a warp makes one, and then each thread adds them up.
#ifndef CPP_KERNELS_COMMON_DEVICE_RMS_CUH
#define CPP_KERNELS_COMMON_DEVICE_RMS_CUH

#include "cpp/kernels/common/device/rows.cuh"
#include "cpp/kernels/common/device/shared.cuh"
#include "cpp/kernels/common/math/rms.h"

namespace nbk {

constexpr int kPiece = 8;  // The elements of x in 16 bytes.
constexpr int kRun = kPiece * kWarp;
using Piece = Floats<kPiece>;

struct RmsInput {
  nbk_rows x;
  nbk_rows norm;  // The weights. No data if there is no norm.
  int32_t columns;
  float per_column;
  float epsilon;

  static RmsInput of(const nbk_rows &x, const nbk_rows &norm, int32_t columns, float epsilon) {
    return {x, norm, columns, 1.0F / static_cast<float>(columns), epsilon};
  }
};

// For a whole warp. `read` gives the piece at a column, with zeros past the end. `partials` is
// shared memory for NBK_RMS_PARTIALS floats.
template <class Read>
__device__ __forceinline__ void sum_squares(int columns, int partial, uint32_t partials,
                                            Read read) {
  float sum = 0;
#pragma unroll 2
  for (int column = partial * kRun + lane_index() * kPiece; column < columns;
       column += NBK_RMS_PARTIALS * kRun) {
    for (const float value : read(column).of) sum = fmaf(value, value, sum);
  }
  sum = warp_sum(sum);
  if (lane_index() == 0) shared<float>(partials + partial * 4) = sum;
}

__device__ __forceinline__ float inverse_rms(const RmsInput &input, uint32_t partials) {
  float sum = 0;
  for (const float part : read_packet<NBK_RMS_PARTIALS>(&shared<float>(partials), NBK_F32).of)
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

#endif  // CPP_KERNELS_COMMON_DEVICE_RMS_CUH
