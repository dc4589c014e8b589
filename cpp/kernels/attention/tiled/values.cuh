// O += P * V on mma.sync, also for a KV tile with a NaN or an infinity that only some rows see. A
// weight of 0 would not keep that out of the others.
#ifndef CPP_KERNELS_ATTENTION_TILED_VALUES_CUH
#define CPP_KERNELS_ATTENTION_TILED_VALUES_CUH

#include "cpp/kernels/attention/queries.cuh"
#include "cpp/kernels/attention/scores.cuh"
#include "cpp/kernels/attention/tiled/params.cuh"
#include "cpp/kernels/common/device/ptx/mma.cuh"
#include "cpp/kernels/common/device/ptx/tma.cuh"

namespace nbk::attention::tiled {

// `values` is the first panel of a warp's kColumns.
template <int kTile, int kColumns, nbk_dtype kHalf>
struct ValueTile {
  using Layout = Swizzled<kTile, 2 * kColumns>;
  using Sums = float[kColumns / 2];
  using Weights = uint32_t[kTile / 16][4];

  // Calls use(the accumulators of eight columns, V's fragment for them), for 16 tokens.
  template <class Use>
  __device__ __forceinline__ static void for_columns(Sums &sums, uint32_t values, int first,
                                                     Use use) {
#pragma unroll
    for (int piece = 0; piece < kColumns / kOctet; piece += 2) {
      uint32_t words[4];
      ldmatrix_x4_trans(
          words, values + first * kLine + Layout::at(lane_index() % 16, piece + lane_index() / 16));
#pragma unroll
      for (int i = 0; i < 2; ++i)
        use(reinterpret_cast<float (&)[4]>(sums[size_t{4} * (piece + i)]),
            {words[size_t{2} * i], words[2 * i + 1]});
    }
  }

  __device__ __forceinline__ static void multiply(Sums &sums, const Weights &weights,
                                                  uint32_t values) {
#pragma unroll
    for (int step = 0; step < kTile / 16; ++step) {
      for_columns(sums, values, 16 * step,
                  [&](float (&acc)[4], uint2 b) { mma_m16n8k16<kHalf>(acc, weights[step], b); });
    }
  }

  // For a whole warp: whether all tokens are finite that the stage holds and not every row sees.
  __device__ __forceinline__ static bool is_safe(const TileWalk<kTile> &tile, uint32_t values) {
    const WorkTile &work = tile.work();
    const int low = max(work.begin & -kBoxTokens, tile.first);
    const int high = min((work.end + kBoxTokens - 1) & -kBoxTokens, tile.first + kTile);
    const int begin = low < work.plain_begin ? low : max(low, work.plain_end);
    const int end = high > work.plain_end ? high : min(high, work.plain_begin);
    uint32_t zeros = 0;
#pragma unroll 2
    for (int token = begin + lane_index() / kLinePieces; token < end; token += kRowsAtOnce) {
#pragma unroll
      for (int panel = 0; panel < Layout::kPanels; ++panel) {
        const uint4 piece = shared<uint4>(values + panel * Layout::kPanelBytes +
                                          (token - tile.first) * kLine + lane_index() % 8 * kPiece);
        for (const uint32_t word : {piece.x, piece.y, piece.z, piece.w})
          zeros = multiply_add_pairs<kHalf>(word, 0, zeros);
      }
    }
    // These reads come before TMA's next write.
    fence_async_proxy();
    return __all_sync(~0U, (zeros & 0x7FFF7FFFU) == 0);
  }

  // Each row in turn, against only the tokens that it sees. It uses up the weights.
  __device__ __forceinline__ static void multiply_apart(const Params &params,
                                                        const TileWalk<kTile> &tile, int first_row,
                                                        Sums &sums, Weights &weights,
                                                        uint32_t values) {
#pragma unroll 1
    for (int first = 0; first < kTile; first += 16) {
      const WorkTile &work = tile.work();
      const int from = tile.first + first;
      const bool is_shared = from >= work.plain_begin && from + 16 <= work.plain_end;
      const bool is_empty = from >= work.end || from + 16 <= work.begin;
      const int turns = is_empty ? 0 : is_shared ? 1 : min(kWarpRows, work.rows - first_row);
#pragma unroll 1
      for (int index = 0; index < turns; ++index) {
        const Row row = Row::of(params, tile.work(), first_row + index);
        const auto seen = Seen<16>::of(params, tile.work(), row, tile.first + first);
        const uint2 masks = {seen.pair_mask(0), seen.pair_mask(8)};
        for_columns(sums, values, first, [&](float (&acc)[4], uint2 b) NBK_INLINE_LAMBDA {
          float own[] = {acc[0], acc[1], acc[2], acc[3]};
          mma_m16n8k16<kHalf>(own, weights[0], {b.x & masks.x, b.y & masks.y});
#pragma unroll
          for (int i = 0; i < 4; ++i)
            acc[i] = is_shared || index == lane_index() / 4 + i / 2 * 8 ? own[i] : acc[i];
        });
      }
      // Registers have no run-time index, so the next tokens' move up.
#pragma unroll
      for (int i = 4; i < kTile / 4; ++i) weights[i / 4 - 1][i % 4] = weights[i / 4][i % 4];
    }
    fence_async_proxy();
  }
};

}  // namespace nbk::attention::tiled

#endif  // CPP_KERNELS_ATTENTION_TILED_VALUES_CUH
