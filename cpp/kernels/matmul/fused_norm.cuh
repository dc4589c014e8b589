// The norm of a few rows inside the matmul, where each block holds all of x in shared memory.
#ifndef CPP_KERNELS_MATMUL_FUSED_NORM_CUH
#define CPP_KERNELS_MATMUL_FUSED_NORM_CUH

#include "cpp/kernels/matmul/norm.cuh"
#include "cpp/kernels/matmul/place.cuh"

namespace nbk {

__device__ __forceinline__ Barrier norm_barrier() { return full_barrier(NBK_MOST_STAGES); }

// For the producer of x.
__device__ __forceinline__ void start_norm(const Job &job, const Place &place) {
  const nbk_geometry &geometry = job.geometry;
  const Input &input = job.input;
  const int slots = job.tiling.steps * job.tiling.step;
  const auto size = static_cast<int>(input.norm.column_bytes);
  const RowCopy x = {shared_memory() + geometry.x_at,
                     geometry.x_pitch,
                     input.x.data,
                     input.x.row_bytes,
                     place.tokens,
                     input.columns * 2,
                     slots * 2};
  const RowCopy norm = {shared_memory() + geometry.norm_at,
                        0,
                        input.norm.data,
                        0,
                        1,
                        input.columns * size,
                        slots * size};
  wait_for_earlier_kernels();
  start_rows(x, norm_barrier());
  start_rows(norm, norm_barrier());
  __syncwarp();
  norm_barrier().arrive();
}

// For the multiplying warps together.
template <nbk_dtype kX>
__device__ __forceinline__ void normalise_in_place(const Job &job, const Place &place, int warp) {
  const nbk_geometry &geometry = job.geometry;
  const Input &input = job.input;
  const uint32_t x = shared_memory() + geometry.x_at;
  const uint32_t strands = shared_memory() + geometry.strands_at;
  const uint32_t norm = shared_memory() + geometry.norm_at;
  const auto piece = [&](int token, int column) -> uint4 & {
    return shared<uint4>(x + token * geometry.x_pitch + column * 2);
  };
  norm_barrier().wait(0);
#pragma unroll 1
  for (int index = warp; index < place.tokens * NBK_STRANDS; index += geometry.warps) {
    const int token = index / NBK_STRANDS;
    sum_squares(input.columns, index % NBK_STRANDS, strands + token * NBK_STRANDS * 4,
                [&](int column) { return read_packet<kPiece>(&piece(token, column), kX); });
  }
  sync_first_warps(geometry.warps);
#pragma unroll 1
  for (auto column = static_cast<int>(threadIdx.x * kPiece); column < input.columns;
       column += geometry.warps * kRun) {
    const Piece weights = read_packet<kPiece>(
        &shared<uint8_t>(norm + column * static_cast<int>(input.norm.column_bytes)),
        input.norm.dtype);
#pragma unroll 1
    for (int token = 0; token < place.tokens; ++token) {
      piece(token, column) = normalise<kX>(read_packet<kPiece>(&piece(token, column), kX),
                                           inverse_rms(input, strands + token * NBK_STRANDS * 4),
                                           weights, input.columns - column);
    }
  }
  sync_first_warps(geometry.warps);
}

}  // namespace nbk

#endif  // CPP_KERNELS_MATMUL_FUSED_NORM_CUH
