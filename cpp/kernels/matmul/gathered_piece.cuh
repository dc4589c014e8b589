// Puts x in the order of a weight's slots.
#ifndef CPP_KERNELS_MATMUL_GATHERED_PIECE_CUH
#define CPP_KERNELS_MATMUL_GATHERED_PIECE_CUH

#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/device/rms.cuh"
#include "cpp/tensor/faults.h"

namespace nbk::matmul {

// The piece from `slot`, normalised. It is NaN where the two maps of a gated pair differ.
template <nbk_dtype kX>
__device__ __forceinline__ uint4 gathered_piece(const RmsInput &input,
                                                const int32_t *const (&column_of_slot)[2],
                                                nbk_faults faults, int64_t token, int slot,
                                                float inverse) {
  Packet<32, kPiece> columns[2];
  for (int i = 0; i < 2; ++i) columns[i].load(column_of_slot[i] + slot);
  // Padding reads some column. So does the map of an expert that was never packed.
  const auto column_of = [&](int i) {
    return nbk_min(columns[0].words[i], static_cast<uint32_t>(input.columns - 1));
  };
  Piece values;
  Piece weights;
  bool differs = false;
  int count = 0;  // A group's padding is its last slots.
#pragma unroll
  for (int i = 0; i < kPiece; ++i) {
    differs |= columns[0].words[i] != columns[1].words[i];
    count += static_cast<int32_t>(columns[0].words[i]) >= 0;
    values.of[i] = read_float(nbk_address_in(&input.x, token, column_of(i)), kX);
    weights.of[i] = 1;
  }
#pragma unroll
  for (int i = 0; i < kPiece && input.norm.data; ++i) {
    weights.of[i] = read_float(nbk_address_in(&input.norm, 0, column_of(i)), input.norm.dtype);
  }
  if (differs) nbk_report_fault(faults, NBK_BAD_GROUP);
  return normalise<kX>(values, differs ? NAN : inverse, weights, differs ? kPiece : count);
}

}  // namespace nbk::matmul

#endif  // CPP_KERNELS_MATMUL_GATHERED_PIECE_CUH
