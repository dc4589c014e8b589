// A scorer warp's way through its block's work tiles. It works out the weights of a work tile's 16
// rows for 16 tokens of each KV tile. With large heads, q would take the room of a stage in shared
// memory, so it stays in registers. It is bf16 and aligned, and the stages hold bf16.
#ifndef CPP_KERNELS_ATTENTION_TILED_SCORER_CUH
#define CPP_KERNELS_ATTENTION_TILED_SCORER_CUH

#include "cpp/kernels/attention/queries.cuh"
#include "cpp/kernels/attention/tiled/rows.cuh"
#include "cpp/kernels/common/device/ptx/mma.cuh"

namespace nbk::attention::tiled {

template <class Tile>
class Scorer {
 public:
  __device__ __forceinline__ static void run(const Params &params) {
    Cursor<Tile> at = {warp_index() - kProducerWarps - Tile::kWarps, Ring<Shape>(0)};
    at.for_work_tiles(params, [&]() NBK_INLINE_LAMBDA {
      Queries queries;
      load(params, at.tile.work(), queries);
      OnlineSoftmax softmax[2] = {};
      int segment = 0;
#pragma unroll 1
      for (bool is_last = false; !is_last; at.tile.first += kTile) {
        is_last = at.tile.ends_work();
        if (at.tile.first >= segment) {
          softmax[0] = softmax[1] = OnlineSoftmax::fresh(params.first_top);
          segment = segment_end(params, at.tile.first);
        }
        Scores<16> scores;
        score(params, at, queries, scores);
        weigh(params, at, softmax, scores);
        if (params.shares_stage) continue;
        at.ring.wait(params);
        at.ring.release(params);
      }
    });
  }

 private:
  using Shape = typename Tile::Shape;
  static constexpr int kTile = Shape::kTile;
  static constexpr int kSteps = Shape::kKey / 16;
  using Queries = uint32_t[kSteps][4];
  static_assert(kTile == 16 * kRelayWarps);

  __device__ __forceinline__ static void load(const Params &params, const WorkTile &work,
                                              Queries &queries) {
    uint4 pieces[2][kSteps / 2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint8_t *row = query_source(params, work, half * 8 + lane_index() / 4);
      const int size = row ? static_cast<int>(params.plan.k.head_size) : 0;
#pragma unroll
      for (int i = 0; i < kSteps / 2; ++i) {
        const int piece = 4 * i + lane_index() % 4;
        pieces[half][i] =
            piece * kOctet < size ? load_global<uint4>(row + int64_t{piece} * kPiece) : uint4{};
      }
    }
#pragma unroll
    for (int i = 0; i < kSteps; ++i) {
      const uint4 piece = pieces[i % 2][i / 2];
      uint32_t words[] = {piece.x, piece.y, piece.z, piece.w};
      transpose_quad(words);
#pragma unroll
      for (int j = 0; j < 4; ++j) queries[i / 2 * 2 + j / 2][j % 2 * 2 + i % 2] = words[j];
    }
  }

  __device__ __forceinline__ static void score(const Params &params, Cursor<Tile> &at,
                                               const Queries &queries, Scores<16> &scores) {
    using Keys = Swizzled<kTile, 2 * Shape::kKey>;
    const int lane = lane_index();
    const uint32_t keys =
        at.ring.data(params) + Keys::at(at.warp * 16 + lane / 16 * 8 + lane % 8, lane / 8 % 2);
    const WorkTile &work = at.tile.work();
    const int first = at.tile.first + at.warp * 16;
    auto &acc = reinterpret_cast<float (&)[2][4]>(scores.of);
    scores = {};
    at.ring.wait(params);
    const uint32_t missing = at.ring.notes(params).missing[at.warp];
    const bool is_plain =
        __all_sync(~0U, !params.adjusts_scores & !missing & (first >= work.plain_begin) &
                            (first + 16 <= work.plain_end));
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      uint32_t b[4];
      ldmatrix_x4(b, Keys::moved(keys, 2 * step));
      mma_m16n8k16<NBK_BF16>(acc[0], queries[step], {b[0], b[1]});
      mma_m16n8k16<NBK_BF16>(acc[1], queries[step], {b[2], b[3]});
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) scores.scale(half, row_factor(params, 1, 1));
    if (is_plain) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Row row = Row::of(params, work, half * 8 + lane / 4);
      if (params.plan.soft_cap != 0) scores.cap(half, params);
      if (params.plan.slopes.part.data) scores.add_slope(half, params, row, first);
      scores.mask(half, params, Seen<16>::of(params, work, row, first), {missing});
    }
  }

  __device__ __forceinline__ static void weigh(const Params &params, Cursor<Tile> &at,
                                               OnlineSoftmax (&softmax)[2], Scores<16> &scores) {
    const int lane = lane_index();
    const float largest[] = {scores.row_max(0), scores.row_max(1)};
    at.relay.wait(params, true);
    auto &relayed = at.relay.template slot<RelayedWeights>(params);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (lane % 4 == 0) (&relayed.maxes[half * 8 + lane / 4].x)[at.warp] = largest[half];
    }
    at.relay.meet_senders(params);
    uint32_t weights[4];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      softmax[half].advance(relayed.row_max(half), 0);
      (&relayed.totals[half][lane].x)[at.warp] = scores.exponentiate(half, softmax[half], 0);
#pragma unroll
      for (int i = 0; i < 2; ++i)
        weights[2 * i + half] = scores.template weights<NBK_BF16>(half, i);
    }
    relayed.weights[at.warp][lane] = {weights[0], weights[1], weights[2], weights[3]};
    at.relay.pass(params, true);
    // No fence: the stores above needed all that was read from the stage.
    at.ring.release(params);
  }
};

}  // namespace nbk::attention::tiled

#endif  // CPP_KERNELS_ATTENTION_TILED_SCORER_CUH
