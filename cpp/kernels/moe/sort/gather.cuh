// Copies a block's tokens to their sorted rows, normalised and as the first matmul takes them.
#ifndef CPP_KERNELS_MOE_SORT_GATHER_CUH
#define CPP_KERNELS_MOE_SORT_GATHER_CUH

#include "cpp/kernels/matmul/gathered_piece.cuh"
#include "cpp/kernels/moe/sort/params.cuh"

namespace nbk::moe::sort {

__device__ __forceinline__ Piece read_piece(const RmsInput &input, const nbk_rows &rows, int row,
                                            int column) {
  return read_floats<kPiece>(rows, nbk_address_in(&rows, row, column), input.columns - column);
}

__device__ __forceinline__ uint32_t rms_partials(const Params &params, int token) {
  return shared_memory() + params.at.rms_partials + token * NBK_RMS_PARTIALS * 4;
}

// For all warps. The last go first, since the first ones are counting.
__device__ __forceinline__ void sum_own_squares(const Params &params, const OwnTokens &own) {
#pragma unroll 1
  for (int index = kWarps - 1 - warp_index(); index < own.count * NBK_RMS_PARTIALS;
       index += kWarps) {
    const int token = index / NBK_RMS_PARTIALS;
    sum_squares(params.input.columns, index % NBK_RMS_PARTIALS, rms_partials(params, token),
                [&](int column) {
                  return read_piece(params.input, params.input.x, own.first + token, column);
                });
  }
}

template <nbk_dtype kX>
__device__ __noinline__ uint4 mapped_piece(const Params &params, int expert, int token, int slot,
                                           float inverse) {
  const nbk_gpu_stack &stack = params.plan.up;
  return matmul::gathered_piece<kX>(params.input,
                                    {column_map(stack, expert, 0), column_map(stack, expert, 1)},
                                    params.plan.faults, token, slot, inverse);
}

// One piece of one of the block's tokens. Making it reads x, which need not wait for the sort.
template <nbk_dtype kX>
class TokenPiece {
 public:
  __device__ __forceinline__ TokenPiece(const Params &params, const OwnTokens &own, uint32_t index)
      : token_(index), slot_(static_cast<int>(params.pieces.split(token_)) * kPiece) {
    if (!exists(own)) return;
    const RmsInput &input = params.input;
    Piece weights = {1, 1, 1, 1, 1, 1, 1, 1};
    const Piece values = read_piece(input, input.x, own.first + static_cast<int>(token_), slot_);
    if (input.norm.data) {
      weights = read_piece(input, input.norm, 0, slot_);
      inverse_ = inverse_rms(input, rms_partials(params, static_cast<int>(token_)));
    }
    piece_ = normalise<kX>(values, inverse_, weights, input.columns - slot_);
  }

  __device__ __forceinline__ bool exists(const OwnTokens &own) const { return token_ < own.count; }

  __device__ __forceinline__ void store(const Params &params, const OwnTokens &own) const {
    const int per_token = nbk_pairs_per_token(&params.plan);
    const auto token = static_cast<int>(token_);
#pragma unroll 2
    for (int place = token * per_token; place < (token + 1) * per_token; ++place) {
      const auto row = static_cast<int>(word(params.at.rows, place));
      if (row < 0) continue;
      uint4 piece = piece_;
      if (params.plan.up.layout.group_slots > 0) {
        piece = mapped_piece<kX>(params, static_cast<int>(word(params.at.experts, place)),
                                 own.first + token, slot_, inverse_);
      }
      *reinterpret_cast<uint4 *>(nbk_address_in_panels(&params.config.of[NBK_UP].in, row, slot_)) =
          piece;
    }
  }

 private:
  uint32_t token_;
  int slot_;
  float inverse_ = 1;
  uint4 piece_ = {};
};

// The second matmul reads whole K tiles of h, and the first writes only its own columns.
__device__ __forceinline__ void clear_padding(const Params &params, const OwnTokens &own) {
  const nbk_gpu_stack &down = params.plan.down;
  const int end = down.layout.k_tiles * down.layout.tile_k;
  if (down.layout.group_slots > 0 || down.columns == end) return;
#pragma unroll 1
  for (int place = kWarps - 1 - warp_index(); place < own.pairs; place += kWarps) {
    const auto row = static_cast<int>(word(params.at.rows, place));
#pragma unroll 1
    for (int column = down.columns + lane_index(); row >= 0 && column < end; column += kWarp)
      *reinterpret_cast<uint16_t *>(nbk_address_in_panels(&params.config.h, row, column)) = 0;
  }
}

}  // namespace nbk::moe::sort

#endif  // CPP_KERNELS_MOE_SORT_GATHER_CUH
