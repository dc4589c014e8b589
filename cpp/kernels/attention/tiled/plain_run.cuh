// A consumer's work on consecutive KV tiles that need no mask but the causal one, which are most of
// a prompt's. The two warpgroups take turns at the tensor cores, each during the other's softmax.
#ifndef CPP_KERNELS_ATTENTION_TILED_PLAIN_RUN_CUH
#define CPP_KERNELS_ATTENTION_TILED_PLAIN_RUN_CUH

#include "cpp/kernels/attention/tiled/rows.cuh"
#include "cpp/kernels/attention/tiled/values.cuh"

namespace nbk::attention::tiled {

template <class Tile, nbk_dtype kHalf>
class PlainRun {
 public:
  __device__ __forceinline__ PlainRun(const Params &params, Cursor<Tile> &cursor, Rows<Tile> &rows)
      : params_(params), at_(cursor), rows_(rows) {}

  // Takes the cursor's tile, whose K has arrived with no page missing, and more that start before
  // token `end`. All rows see the tokens before `plain_end`, and so all of the first tile. It
  // leaves the cursor at the last that it takes. keep() ends a segment before that one.
  template <class Keep>
  __device__ __forceinline__ void run(int plain_end, int end, Keep keep) {
    const bool takes_turns = uniform(at_.tile.work().rows) > Tile::kGroupWarps * kWarpRows;
    const bool goes_first = at_.warp < Tile::kGroupWarps;
    int segment = segment_end(params_, at_.tile.first);
    bool has_sums = true;
    Weights weights;
    {
      Scores<kTile> scores;
      float largest[2];
      Tile::template start_keys<kHalf>(scores.of, Tile::queries_at(at_.first_row()),
                                       data(at_.ring));
      Tile::template wait_for<0>(scores.of);
      at_.ring.release(params_);
      find_largest(scores, false, largest);
      weigh(scores, largest, weights);
    }
#pragma unroll 1
    while (at_.tile.first + kTile < end) {
      auto next = at_.ring;
      next.advance(params_);
      const uint32_t queries = Tile::queries_at(at_.first_row());
      const uint32_t keys = data(next);
      const uint32_t values = data(at_.ring);
      const bool is_edge = at_.tile.first + 2 * kTile > plain_end;
      Scores<kTile> scores;
      float largest[2];
      next.wait(params_);
      // Now, since the products hold up any other read of shared memory.
      const uint4 missing = next.missing(params_);
      if (takes_turns) at_.relay.wait(params_, goes_first);
      Tile::template start_keys<kHalf>(scores.of, queries, keys);
      at_.ring.wait(params_);
      Tile::template start_values<kHalf>(rows_.sums, weights, values, has_sums);
      if (takes_turns) at_.relay.pass(params_, goes_first);
      if (!Stage::is_whole(missing) || (is_edge && !has_safe_values(next))) {
        Tile::template wait_for<0>(scores.of);
        Tile::template wait_for<0>(rows_.sums);
        return at_.ring.release(params_);
      }
      at_.tile.first += kTile;
      has_sums = at_.tile.first != segment;
      Tile::template wait_for<1>(scores.of);
      next.release(params_);
      find_largest(scores, is_edge, largest);
      // A branch, or ptxas would move the wait further up.
      if (has_sums) {
        finish_values(next);
      } else {
        finish_values(next);
        keep();
        rows_.restart_softmax(params_);
        segment = segment_end(params_, segment);
      }
      weigh(scores, largest, weights);
    }
    const uint32_t values = data(at_.ring);
    at_.ring.wait(params_);
    Tile::template start_values<kHalf>(rows_.sums, weights, values, has_sums);
    Tile::template wait_for<0>(rows_.sums);
    at_.ring.release(params_);
  }

 private:
  static constexpr int kTile = Tile::kTile;
  using Stage = Ring<typename Tile::Shape>;
  using Weights = typename Rows<Tile>::Weights;

  __device__ __forceinline__ uint32_t data(const Stage &stage) const {
    return uniform(stage.data(params_));
  }

  __device__ __forceinline__ void finish_values(const Stage &next) {
    Tile::template wait_for<0>(rows_.sums);
    at_.ring.release(params_);
    at_.ring = next;
  }

  // Of the tile after the cursor's, whose K is in this stage.
  __device__ __forceinline__ bool has_safe_values(Stage stage) const {
    stage.advance(params_);
    stage.wait(params_);
    const TileWalk<kTile> tile = {at_.tile.work_at, at_.tile.first + kTile, at_.tile.end};
    return ValueTile<kTile, Tile::kColumns, kHalf>::is_safe(tile, stage.data(params_));
  }

  __device__ __forceinline__ void find_largest(Scores<kTile> &scores, bool is_edge,
                                               float (&largest)[2]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) scores.scale(half, rows_.factors[half]);
    if (is_edge) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int position = at_.row(params_, half).position;
        scores.mask_from(half,
                         seen_end(params_.plan, position, at_.tile.work().length) - at_.tile.first);
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      largest[half] = scores.row_max(half);
      // Or the compiler would put all this after the next wait.
      asm volatile("" : "+f"(largest[half]));
    }
  }

  // The exponentials leave most turns to issue free, which the other steps here fill.
  __device__ __forceinline__ void weigh(Scores<kTile> &scores, const float (&largest)[2],
                                        Weights &weights) {
    // Without factors for each token, `top` stays as it starts.
    constexpr int kTop = kHalf == NBK_F16 ? OnlineSoftmax::kTopOfOne : OnlineSoftmax::kUnscaledTop;
    rows_.softmax[0].top = rows_.softmax[1].top = kTop;
    float shrinks[2];
    rows_.exponentiate(scores, largest, {0, 0}, shrinks);
#pragma unroll
    for (int half = 0; half < 2 && kHalf == NBK_F16; ++half)
      scores.scale(half, rows_.softmax[half].gain());
    rows_.shrink_sums(shrinks);
    rows_.template round<kHalf>(scores, weights);
  }

  const Params &params_;
  Cursor<Tile> &at_;
  Rows<Tile> &rows_;
};

}  // namespace nbk::attention::tiled

#endif  // CPP_KERNELS_ATTENTION_TILED_PLAIN_RUN_CUH
