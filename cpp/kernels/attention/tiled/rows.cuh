// What a consumer warp holds of a work tile: 16 rows, and all or a part of their columns.
#ifndef CPP_KERNELS_ATTENTION_TILED_ROWS_CUH
#define CPP_KERNELS_ATTENTION_TILED_ROWS_CUH

#include "cpp/kernels/attention/epilogue.cuh"
#include "cpp/kernels/attention/tiled/relay.cuh"
#include "cpp/kernels/attention/tiled/ring.cuh"

namespace nbk::attention::tiled {

// Where the warp is. `Tile` is MmaSyncTile, or one of sm90a's.
template <class Tile>
struct Cursor {
  static constexpr int kTile = Tile::kTile;
  static constexpr int kRowWarps = Tile::kWarps / Tile::kParts;

  int warp;  // Among the consumers.
  Ring<typename Tile::Shape> ring;
  TileWalk<kTile> tile;
  Relay<Tile::kHasScorers ? 2 : 1> relay;

  // Calls attend() with `tile` at the start of each work tile that the producers list.
  template <class Attend>
  __device__ __forceinline__ void for_work_tiles(const Params &params, Attend attend) {
#pragma unroll 1
    for (uint32_t parity = 0;; parity ^= 1) {
      list_barriers(params).full().wait(parity);
      const int listed = uniform(shared<Control>(control_at(params)).listed);
      if (listed != 0 && listed != ~0) wait_for_earlier_kernels();
      const uint32_t list_at = control_at(params, offsetof(Control, list));
#pragma unroll 1
      for (int i = 0; i < (listed < 0 ? ~listed : listed); ++i) {
        const auto next = TileWalk<kTile>::of(list_at + i * sizeof(WorkTile));
        tile = {next.work_at, uniform(next.first), uniform(next.end)};
        attend();
      }
      if (listed < 0) break;
      list_barriers(params).empty().arrive();
    }
  }

  __device__ __forceinline__ int part() const { return Tile::kParts > 1 ? warp / kRowWarps : 0; }
  __device__ __forceinline__ int first_row() const { return warp % kRowWarps * kWarpRows; }

  __device__ __forceinline__ Row row(const Params &params, int half) const {
    return Row::of(params, tile.work(), first_row() + half * 8 + lane_index() / 4);
  }
};

// A lane's two rows. Given one object with both arrays and addresses, CUDA 13.0 never ends
// compiling, so this stands apart from the cursor.
template <class Tile>
struct Rows {
  static constexpr int kTile = Tile::kTile;
  static constexpr int kCount = Tile::kColumns / 2;
  using Weights = uint32_t[kTile / 16][4];

  float factors[2];  // From a dot product to a score.
  float value_scale;
  OnlineSoftmax softmax[2];
  float sums[kCount];
  Totals<kCount> totals;

  __device__ __forceinline__ void restart_softmax(const Params &params) {
    softmax[0] = softmax[1] = OnlineSoftmax::fresh(params.first_top);
  }

  __device__ __forceinline__ void clear_sums() {
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] = 0;
  }

  // Turns scores into probabilities, and gives the factors for the sums so far.
  __device__ __forceinline__ void exponentiate(Scores<kTile> &scores, const float (&largest)[2],
                                               const int (&tops)[2], float (&shrinks)[2]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      shrinks[half] = softmax[half].advance(largest[half], tops[half]);
      float parts[kTile / 16];
#pragma unroll
      for (int step = 0; step < kTile / 16; ++step)
        parts[step] = scores.exponentiate(half, softmax[half], step);
      softmax[half].add(parts);
    }
  }

  __device__ __forceinline__ void shrink_sums(const float (&shrinks)[2]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] = __fmul_rn(sums[i], shrinks[i / 2 % 2]);
  }

  template <nbk_dtype kHalf>
  __device__ __forceinline__ static void round(Scores<kTile> &scores, Weights &weights) {
#pragma unroll
    for (int i = 0; i < kTile / 4; ++i)
      weights[i / 4][i % 4] = scores.template weights<kHalf>(i % 2, i / 2);
  }
};

}  // namespace nbk::attention::tiled

#endif  // CPP_KERNELS_ATTENTION_TILED_ROWS_CUH
