// The slim kernel's fused norm for one short row, with the bits of resident_x.cuh's.
#ifndef CPP_KERNELS_MATMUL_DECODE_SLIM_NORM_CUH
#define CPP_KERNELS_MATMUL_DECODE_SLIM_NORM_CUH

#include "cpp/kernels/matmul/decode/resident_x.cuh"

namespace nbk::matmul::decode::slim {

// x stays in registers. Warp i has the pieces of partial sum i.
template <nbk_dtype kX>
struct ShortNorm {
  static constexpr int kPieces = 2;
  static constexpr int kStride = NBK_RMS_PARTIALS * kRun;

  __device__ __forceinline__ static bool suits(const Params &params) {
    return params.config.grid.tokens == 1 && params.columns <= kPieces * kStride &&
           params.config.warps >= NBK_RMS_PARTIALS;
  }

  // For the consumer warps together. It waits for earlier kernels.
  __device__ __forceinline__ static void run(const Params &params, int warp) {
    const nbk_matmul_config &config = params.config;
    const RmsInput &input = params.input;
    const int columns = warp < NBK_RMS_PARTIALS ? input.columns : 0;
    const auto first = static_cast<int>(threadIdx.x * kPiece);
    const uint32_t partials = shared_memory() + config.at.rms_partials;
    const uint8_t *from = input.x.data + first * size_t{2};
    const uint32_t to = pin_register(resident_piece(config, 0, first));
    Piece weights[kPieces] = {};
    norm_barrier().wait(0);
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const int column = first + i * kStride;
      if (column >= columns) continue;
      weights[i] =
          read_packet<kPiece>(&shared<uint8_t>(shared_memory() + config.at.norm +
                                               column * static_cast<int>(input.norm.column_bytes)),
                              input.norm.dtype);
    }
    wait_for_earlier_kernels();
    Packet<16, kPiece> packets[kPieces];
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      if (first + i * kStride < columns) packets[i].load(from + size_t{2} * i * kStride);
    }
    Piece values[kPieces];
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      nbk_unpack(kX, values[i].of, packets[i].words, kPiece);
      for (const float value : values[i].of) sum = fmaf(value, value, sum);
    }
    sum = warp_sum(sum);
    if (lane_index() == 0 && warp < NBK_RMS_PARTIALS) shared<float>(partials + warp * 4) = sum;
    sync_first_warps(config.warps);
    const float inverse = inverse_rms(input, partials);
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      if (first + i * kStride >= columns) break;
      shared<uint4>(to + 2 * i * kStride) = normalise<kX>(values[i], inverse, weights[i], kPiece);
    }
    sync_first_warps(config.warps);
  }
};

}  // namespace nbk::matmul::decode::slim

#endif  // CPP_KERNELS_MATMUL_DECODE_SLIM_NORM_CUH
