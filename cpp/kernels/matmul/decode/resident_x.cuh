// A few short rows of x, which each block holds whole in shared memory and can normalise there.
#ifndef CPP_KERNELS_MATMUL_DECODE_RESIDENT_X_CUH
#define CPP_KERNELS_MATMUL_DECODE_RESIDENT_X_CUH

#include "cpp/kernels/common/device/rms.cuh"
#include "cpp/kernels/common/device/row_copy.cuh"
#include "cpp/kernels/matmul/decode/params.cuh"

namespace nbk::matmul::decode {

// For the producer of weights.
__device__ __forceinline__ void start_norm(const Params &params) {
  const nbk_rows &norm = params.input.norm;
  const int bytes = params.columns * static_cast<int>(norm.column_bytes);
  copy_rows_async({shared_memory() + params.config.at.norm, 0, norm.data, 0, 1, bytes, bytes},
                  norm_barrier());
  __syncwarp();
  norm_barrier().arrive();
}

__device__ __forceinline__ uint32_t resident_piece(const nbk_matmul_config &config, int token,
                                                   int column) {
  return shared_memory() + config.at.x + token * config.x_pitch + column * 2;
}

// For the consumer warps together, as is the next. A bulk copy would queue behind the weights'.
__device__ __forceinline__ void fetch_x(const Params &params, const WorkTile &work) {
  const nbk_matmul_config &config = params.config;
  const int slots = params.layout.k_tiles * params.layout.tile_k;
  const uint8_t *row = params.input.x.data;
#pragma unroll 1
  for (int token = 0; token < work.tokens; ++token, row += params.input.x.row_bytes) {
#pragma unroll 1
    for (uint32_t column = threadIdx.x * kPiece; column < slots; column += config.warps * kRun) {
      const uint32_t to = resident_piece(config, token, static_cast<int>(column));
      if (column < params.columns) cp_async_16(to, row + column * size_t{2});
      if (column >= params.columns) shared<uint4>(to) = {};
    }
  }
  cp_async_wait_all();
  sync_first_warps(config.warps);
}

template <nbk_dtype kX>
__device__ __forceinline__ void normalise_in_place(const Params &params, const WorkTile &work,
                                                   int warp) {
  const nbk_matmul_config &config = params.config;
  const RmsInput &input = params.input;
  const uint32_t rms_partials = shared_memory() + config.at.rms_partials;
  const uint32_t norm = shared_memory() + config.at.norm;
  const auto read = [&](int token, int column) {
    return read_packet<kPiece>(&shared<uint4>(resident_piece(config, token, column)), kX);
  };
#pragma unroll 1
  for (uint32_t index = warp; index < work.tokens * NBK_RMS_PARTIALS; index += config.warps) {
    const auto token = static_cast<int>(index / NBK_RMS_PARTIALS);
    sum_squares(input.columns, static_cast<int>(index % NBK_RMS_PARTIALS),
                rms_partials + token * NBK_RMS_PARTIALS * 4,
                [&](int column) { return read(token, column); });
  }
  norm_barrier().wait(0);
  sync_first_warps(config.warps);
#pragma unroll 1
  for (int token = 0; token < work.tokens; ++token) {
    const float inverse = inverse_rms(input, rms_partials + token * NBK_RMS_PARTIALS * 4);
#pragma unroll 1
    for (auto column = static_cast<int>(threadIdx.x * kPiece); column < input.columns;
         column += config.warps * kRun) {
      const Piece weights = read_packet<kPiece>(
          &shared<uint8_t>(norm + column * static_cast<int>(input.norm.column_bytes)),
          input.norm.dtype);
      shared<uint4>(resident_piece(config, token, column)) =
          normalise<kX>(read(token, column), inverse, weights, kPiece);
    }
  }
  sync_first_warps(config.warps);
}

}  // namespace nbk::matmul::decode

#endif  // CPP_KERNELS_MATMUL_DECODE_RESIDENT_X_CUH
