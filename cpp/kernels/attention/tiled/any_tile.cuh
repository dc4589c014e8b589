// A consumer's work on one KV tile, with every format, mask and option.
#ifndef CPP_KERNELS_ATTENTION_TILED_ANY_TILE_CUH
#define CPP_KERNELS_ATTENTION_TILED_ANY_TILE_CUH

#include "cpp/kernels/attention/tiled/rows.cuh"
#include "cpp/kernels/attention/tiled/values.cuh"

namespace nbk::attention::tiled {

template <class Tile>
class AnyTile {
 public:
  __device__ __forceinline__ AnyTile(const Params &params, Cursor<Tile> &cursor, Rows<Tile> &rows)
      : params_(params), at_(cursor), rows_(rows) {}

  __device__ __forceinline__ void run() {
    const WorkTile &work = at_.tile.work();
    const bool is_seen =
        (at_.tile.first >= work.plain_begin) & (at_.tile.first + kTile <= work.plain_end);
    at_.ring.wait(params_);
    const uint4 missing = at_.ring.missing(params_);
    const bool is_plain =
        __all_sync(~0U, is_seen & !(missing.x | missing.y | missing.z | missing.w));
    Weights weights;
    float shrinks[2];
    if constexpr (Tile::kHasScorers) {
      receive(weights, shrinks);
    } else {
      weigh(missing, is_plain, weights, shrinks);
    }
    rows_.shrink_sums(shrinks);
    if (Tile::kHasScorers || params_.kv[1].is_bf16) {
      multiply_values<NBK_BF16>(weights, is_plain);
    } else {
      multiply_values<NBK_F16>(weights, is_plain);
    }
    at_.ring.release(params_);
  }

 private:
  static constexpr int kTile = Tile::kTile;
  using TileScores = Scores<kTile>;
  using SeenByRows = Seen<kTile>[2];
  using Weights = typename Rows<Tile>::Weights;

  // It takes the ring from K's stage to V's.
  __device__ __forceinline__ void weigh(uint4 missing, bool is_plain, Weights &weights,
                                        float (&shrinks)[2]) {
    TileScores scores;
    Tile::multiply_keys(params_, scores.of, at_.first_row(), uniform(at_.ring.data(params_)));
    scale(scores);
    if (!params_.shares_stage) at_.ring.release(params_);
    if (params_.adjusts_scores) adjust(scores);
    SeenByRows seen = {};
    if (!is_plain) mask(scores, missing, seen);
    if (!params_.shares_stage) at_.ring.wait(params_);
    int tops[2] = {};
    if (params_.kv[1].scaling == Scaling::kToken) find_tops(is_plain, seen, tops);
    rows_.exponentiate(scores, {scores.row_max(0), scores.row_max(1)}, tops, shrinks);
    if (params_.kv[1].is_bf16) return rows_.template round<NBK_BF16>(scores, weights);
    scale_weights(scores, is_plain, seen);
    rows_.template round<NBK_F16>(scores, weights);
  }

  // The same, from the scorers.
  __device__ __forceinline__ void receive(Weights &weights, float (&shrinks)[2]) {
    if (!params_.shares_stage) {
      at_.ring.release(params_);
      at_.ring.wait(params_);
    }
    at_.relay.wait(params_, false);
    const auto &relayed = at_.relay.template slot<RelayedWeights>(params_);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      shrinks[half] = rows_.softmax[half].advance(relayed.row_max(half), 0);
      const float4 four = relayed.totals[half][lane_index()];
      float totals[] = {four.x, four.y, four.z, four.w};
      rows_.softmax[half].add(totals);
    }
#pragma unroll
    for (int i = 0; i < kRelayWarps; ++i) {
      const uint4 four = relayed.weights[i][lane_index()];
      __builtin_memcpy(weights[i], &four, sizeof four);
    }
    at_.relay.pass(params_, false);
  }

  __device__ __forceinline__ uint32_t factors_at() const {
    return at_.ring.notes_at(params_) + offsetof(StageNotes<kTile>, factors);
  }

  __device__ __forceinline__ void scale(TileScores &scores) const {
    if (params_.kv[0].scaling == Scaling::kToken) {
      for (int half = 0; half < 2; ++half) scores.scale(half, rows_.factors[half], factors_at());
    } else {
      for (int half = 0; half < 2; ++half) scores.scale(half, rows_.factors[half]);
    }
  }

  __device__ __forceinline__ void adjust(TileScores &scores) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (params_.plan.soft_cap != 0) scores.cap(half, params_);
      if (params_.plan.slopes.part.data)
        scores.add_slope(half, params_, at_.row(params_, half), at_.tile.first);
    }
  }

  // `missing` has a word from each producer warp.
  __device__ __forceinline__ void mask(TileScores &scores, uint4 missing, SeenByRows &seen) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      seen[half] =
          Seen<kTile>::of(params_, at_.tile.work(), at_.row(params_, half), at_.tile.first);
      if constexpr (kTile == 128) {
        scores.mask(half, params_, seen[half], {missing.x, missing.y, missing.z, missing.w});
      } else {
        scores.mask(half, params_, seen[half],
                    {missing.x | (missing.y << 16), missing.z | (missing.w << 16)});
      }
    }
  }

  // For each row, the exponent of the largest of V's factors that it sees.
  __device__ __forceinline__ void find_tops(bool is_plain, const SeenByRows &seen,
                                            int (&tops)[2]) const {
    if (is_plain) {
      const int4 parts = at_.ring.notes(params_).tops;
      tops[0] = tops[1] = max(max(parts.x, parts.y), max(parts.z, parts.w));
      return;
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) tops[half] = TileScores::top_of(seen[half], factors_at());
  }

  __device__ __forceinline__ void scale_weights(TileScores &scores, bool is_plain,
                                                const SeenByRows &seen) const {
    if (params_.kv[1].scaling != Scaling::kToken) {
      for (int half = 0; half < 2; ++half) scores.scale(half, rows_.softmax[half].gain());
      return;
    }
    for (int half = 0; half < 2; ++half)
      scores.scale(half, rows_.softmax[half].gain(), factors_at());
    if (is_plain) return;
    // An unseen token's factor may be anything.
#pragma unroll
    for (int half = 0; half < 2; ++half) scores.hide(half, seen[half], 0);
  }

  template <nbk_dtype kHalf>
  __device__ __forceinline__ void multiply_values(Weights &weights, bool is_plain) {
    using Values = ValueTile<kTile, Tile::kColumns, kHalf>;
    const uint32_t values = uniform(at_.ring.data(params_) + at_.part() * Values::Layout::kBytes);
    if (is_plain || Values::is_safe(at_.tile, values)) {
      Tile::template multiply_values<kHalf>(rows_.sums, weights, values);
    } else {
      Values::multiply_apart(params_, at_.tile, at_.first_row(), rows_.sums, weights, values);
    }
  }

  const Params &params_;
  Cursor<Tile> &at_;
  Rows<Tile> &rows_;
};

}  // namespace nbk::attention::tiled

#endif  // CPP_KERNELS_ATTENTION_TILED_ANY_TILE_CUH
