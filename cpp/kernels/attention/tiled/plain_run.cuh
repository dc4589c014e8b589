// A consumer's work on consecutive KV tiles that need no mask, which are most of a prompt's. The
// softmax of each tile runs while the tensor cores multiply the one before by V.
#ifndef CPP_KERNELS_ATTENTION_TILED_PLAIN_RUN_CUH
#define CPP_KERNELS_ATTENTION_TILED_PLAIN_RUN_CUH

#include "cpp/kernels/attention/tiled/rows.cuh"

namespace nbk::attention::tiled {

template <class Tile, nbk_dtype kHalf>
class PlainRun {
 public:
  __device__ __forceinline__ PlainRun(const Params &params, Cursor<Tile> &cursor, Rows<Tile> &rows)
      : params_(params), at_(cursor), rows_(rows) {}

  // Takes the cursor's tile, whose K has arrived with no page missing, and more up to token `end`.
  // It leaves the cursor at the last of them. keep(softmax) ends a segment before that one.
  template <class Keep>
  __device__ __forceinline__ void run(int end, Keep keep) {
    int segment = segment_end(params_, at_.tile.first);
    bool has_sums = true;
    typename Rows<Tile>::Weights weights;
    {
      Scores<kTile> scores;
      float shrinks[2];
      Tile::template start_keys<kHalf>(scores.of, Tile::queries_at(at_.first_row()),
                                       data(at_.ring));
      Tile::template wait_for<0>(scores.of);
      at_.ring.release(params_);
      exponentiate(scores, shrinks);
      rows_.shrink_sums(shrinks);
      rows_.template round<kHalf>(scores, weights);
    }
#pragma unroll 1
    for (bool is_last = at_.tile.first + 2 * kTile > end; !is_last;) {
      auto next = at_.ring;
      next.advance(params_);
      const uint32_t queries = Tile::queries_at(at_.first_row());
      const uint32_t keys = data(next);
      const uint32_t values = data(at_.ring);
      Scores<kTile> scores;
      float shrinks[2];
      next.wait(params_);
      Tile::template start_keys<kHalf>(scores.of, queries, keys);
      at_.ring.wait(params_);
      Tile::template start_values<kHalf>(rows_.sums, weights, values, has_sums);
      if (!next.is_whole(params_)) {
        Tile::template wait_for<0>(scores.of);
        Tile::template wait_for<0>(rows_.sums);
        return at_.ring.release(params_);
      }
      at_.tile.first += kTile;
      is_last = at_.tile.first + 2 * kTile > end;
      has_sums = at_.tile.first != segment;
      const OnlineSoftmax ended[] = {rows_.softmax[0], rows_.softmax[1]};
      if (!has_sums) rows_.restart_softmax(params_);
      Tile::template wait_for<1>(scores.of);
      next.release(params_);
      exponentiate(scores, shrinks);
      // A branch, or ptxas would move the wait up, ahead of the exponentials.
      if (has_sums) {
        finish_values(next);
        rows_.shrink_sums(shrinks);
      } else {
        finish_values(next);
        keep(ended);
        segment = segment_end(params_, segment);
      }
      rows_.template round<kHalf>(scores, weights);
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

  __device__ __forceinline__ uint32_t data(const Stage &stage) const {
    return uniform(stage.data(params_));
  }

  __device__ __forceinline__ void finish_values(const Stage &next) {
    Tile::template wait_for<0>(rows_.sums);
    at_.ring.release(params_);
    at_.ring = next;
  }

  __device__ __forceinline__ void exponentiate(Scores<kTile> &scores, float (&shrinks)[2]) {
    // Without factors for each token, `top` stays as it starts.
    constexpr int kTop = kHalf == NBK_F16 ? OnlineSoftmax::kTopOfOne : OnlineSoftmax::kUnscaledTop;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      rows_.softmax[half].top = kTop;
      scores.scale(half, rows_.factors[half]);
    }
    rows_.exponentiate(scores, {0, 0}, shrinks);
#pragma unroll
    for (int half = 0; half < 2 && kHalf == NBK_F16; ++half)
      scores.scale(half, rows_.softmax[half].gain());
    // Or the compiler would put all this after the next wait.
#pragma unroll
    for (int i = 0; i < kTile / 2; ++i) asm volatile("" : "+f"(scores.of[i]));
  }

  const Params &params_;
  Cursor<Tile> &at_;
  Rows<Tile> &rows_;
};

}  // namespace nbk::attention::tiled

#endif  // CPP_KERNELS_ATTENTION_TILED_PLAIN_RUN_CUH
