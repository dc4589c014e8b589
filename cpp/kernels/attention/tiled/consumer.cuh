// A consumer warp's way through its block's work tiles.
#ifndef CPP_KERNELS_ATTENTION_TILED_CONSUMER_CUH
#define CPP_KERNELS_ATTENTION_TILED_CONSUMER_CUH

#include "cpp/kernels/attention/tiled/any_tile.cuh"
#include "cpp/kernels/attention/tiled/plain_run.cuh"

namespace nbk::attention::tiled {

template <class Tile>
class Consumer {
 public:
  __device__ __forceinline__ static void run(const Params &params) {
    Cursor<Tile> cursor = {warp_index() - kProducerWarps, Ring<typename Tile::Shape>(0)};
    cursor.for_work_tiles(params, [&]() NBK_INLINE_LAMBDA {
      Rows<Tile> rows = {};
      Consumer(params, cursor, rows).attend();
    });
  }

  // The warps that meet over their queries.
  static constexpr int kTeamWarps = Tile::kParts > 1 ? Tile::kWarps : Tile::kGroupWarps;
  static constexpr int kTeams = Tile::kWarps / kTeamWarps;

  __device__ __forceinline__ static Mbarrier team_barrier(const Params &params, int team) {
    return {control_at(params, offsetof(Control, team_barriers)) + team * 8};
  }

 private:
  static constexpr int kTile = Tile::kTile;
  static constexpr int kQuads = Rows<Tile>::kCount / 4;
  static constexpr int kStep =
      Tile::kParts * kRowsAtOnce;  // Between the rows of q that a lane loads.
  static constexpr int kTurns = kWarpRows / kStep;
  using Query = QueryRow<Cursor<Tile>::kRowWarps * kWarpRows, Tile::Shape::kKey>;

  struct Place {
    int row;
    int column;
    bool leads;

    static constexpr bool kHasOctets = true;

    __device__ __forceinline__ static int offset(int pair) { return pair * 8; }
  };

  __device__ __forceinline__ Consumer(const Params &params, Cursor<Tile> &cursor, Rows<Tile> &rows)
      : params_(params), at_(cursor), rows_(rows) {}

  __device__ __forceinline__ void attend() {
    const int group_row = at_.first_row() & -(Tile::kGroupWarps * kWarpRows);
    if (group_row >= uniform(at_.tile.work().rows)) return pass();
    start_rows();
    float4 local[Tile::kTotals == Home::kShared ? 1 : kQuads];
    if constexpr (Tile::kTotals == Home::kRegisters) {
#pragma unroll
      for (float4 &four : local) four = {};
    }
    const auto kept = [&](int i) -> float4 & {
      // An index that the compiler does not know keeps the array out of the registers.
      if (Tile::kTotals != Home::kShared)
        return local[(Tile::kTotals == Home::kLocal ? params_.zero : 0) + i];
      return shared<float4>(shared_memory() + params_.totals_at +
                            ((at_.warp * kQuads + i) * kWarp + lane_index()) * sizeof(float4));
    };
    const auto keep = [&]() NBK_INLINE_LAMBDA {
      rows_.totals.fold(params_, rows_.softmax, rows_.value_scale, rows_.sums, kept);
      rows_.totals.keep(rows_.sums, kept);
    };
    rows_.totals.clear();
    rows_.clear_sums();
    rows_.restart_softmax(params_);
#pragma unroll 1
    for (bool is_last = false; !is_last; at_.tile.first += kTile) {
      if constexpr (Tile::kTotals == Home::kLocal && Tile::kParts > 1) {
        if (at_.tile.first + kTile == segment_end(params_, at_.tile.first)) prefetch_totals(local);
      }
      if (!run_plain(keep)) AnyTile<Tile>(params_, at_, rows_).run();
      is_last = at_.tile.ends_work();
      if (!is_last && at_.tile.first + kTile != segment_end(params_, at_.tile.first)) continue;
      rows_.totals.fold(params_, rows_.softmax, rows_.value_scale, rows_.sums, kept);
      if (!is_last && uniform(at_.tile.work().folds)) {
        rows_.totals.keep(rows_.sums, kept);
      } else {
        const int pair = lane_index() % 4 * 2;
        const Place place = {at_.first_row() + lane_index() / 4, at_.part() * Tile::kColumns + pair,
                             at_.part() == 0 && pair == 0};
        rows_.totals.write(params_, at_.tile.work(), at_.tile.first, rows_.sums, place);
      }
      rows_.clear_sums();
      rows_.restart_softmax(params_);
    }
  }

  // A segment's KV tiles push the totals out of L2. A warp's copies of one word of local memory
  // share a line, so four lanes together reach a quad.
  __device__ __forceinline__ static void prefetch_totals([[maybe_unused]] const float4 *local) {
#if __CUDA_ARCH__ >= 900
    const size_t first = __cvta_generic_to_local(local) + lane_index() % 4 * sizeof(float);
#pragma unroll
    for (int i = 0; i < kQuads; ++i)
      asm volatile("prefetch.local.L2 [%0];" ::"l"(first + i * sizeof(float4)));
#endif
  }

  // Returns whether it took any tiles.
  template <class Keep>
  __device__ __forceinline__ bool run_plain([[maybe_unused]] Keep keep) {
    if constexpr (Tile::kOverlaps) {
      if (!params_.is_simple || params_.shares_stage || params_.stages < 3) return false;
      const WorkTile &work = at_.tile.work();
      const int first = at_.tile.first;
      const int last = work.folds ? at_.tile.end : min(at_.tile.end, segment_end(params_, first));
      const int plain_end = uniform(first >= work.plain_begin ? min(last, work.plain_end) : 0);
      if (first + kTile > plain_end) return false;
      const int end = params_.plan.mask_words ? plain_end & -kTile : uniform(last);
      at_.ring.wait(params_);
      if (!at_.ring.is_whole(at_.ring.missing(params_))) return false;
      if (params_.kv[0].is_bf16) {
        PlainRun<Tile, NBK_BF16>(params_, at_, rows_).run(plain_end, end, keep);
      } else {
        PlainRun<Tile, NBK_F16>(params_, at_, rows_).run(plain_end, end, keep);
      }
    }
    return Tile::kOverlaps;
  }

  // Lets a work tile's stages go by.
  __device__ __forceinline__ void pass() {
#pragma unroll 1
    for (bool is_last = false; !is_last; at_.tile.first += kTile) {
      is_last = at_.tile.ends_work();
#pragma unroll 1
      for (int operand = params_.shares_stage; operand < 2; ++operand) {
        at_.ring.wait(params_);
        at_.ring.release(params_);
      }
    }
  }

  // Each phase follows the one before, so the parities are constants.
  __device__ __forceinline__ void meet_team(uint32_t parity) const {
    __syncwarp();
    if (kTeamWarps == 1) return;
    const Mbarrier barrier = team_barrier(params_, kTeams > 1 ? at_.warp / kTeamWarps : 0);
    barrier.arrive();
    barrier.wait(parity);
  }

  __device__ __forceinline__ void start_rows() {
    const int head = at_.tile.work().head;
    const uint32_t scales[] = {head_scale_bits(params_.kv[0], head),
                               head_scale_bits(params_.kv[1], head)};
    float of_queries[] = {1, 1};
    if constexpr (!Tile::kHasScorers) load_queries(of_queries);
#pragma unroll
    for (int half = 0; half < 2; ++half)
      rows_.factors[half] =
          row_factor(params_, of_queries[half], head_scale(params_.kv[0], scales[0]));
    rows_.value_scale = head_scale(params_.kv[1], scales[1]);
  }

  __device__ __forceinline__ void fit_queries(int first, float (&factors)[kMostRows]) const {
    const KvOperand &keys = params_.kv[0];
    const bool leads = lane_index() % kLinePieces == 0;
    if (Query::Layout::kPanels <= 2 && !keys.is_bf16 && bits_of(keys.codec) == 8 &&
        params_.plan.q.part.format.dtype == NBK_BF16 && !params_.plan.k.hadamard) {
      float own[kTurns];
      Query(shared_memory(), first).fit_several(kStep, own);
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) {
        if (leads) factors[first + turn * kStep] = own[turn];
      }
      return;
    }
#pragma unroll 1
    for (int turn = 0; turn < kTurns; ++turn) {
      const Query query(shared_memory(), first + turn * kStep);
      if (params_.query_terms > 1) query.split();
      const float factor = query.fit(params_, keys.is_bf16 ? Codec::kBf16 : keys.codec);
      if (leads) factors[first + turn * kStep] = factor;
    }
  }

  // Sets the factors of the lane's rows, if it scales them.
  __device__ __forceinline__ void load_queries(float (&of_queries)[2]) const {
    const WorkTile &work = at_.tile.work();
    float (&factors)[kMostRows] = shared<Control>(control_at(params_)).row_factors;
    const KvOperand &keys = params_.kv[0];
    const int first = at_.first_row() + lane_index() / kLinePieces + at_.part() * kRowsAtOnce;
    const uint8_t *sources[kTurns];
#pragma unroll
    for (int i = 0; i < kTurns; ++i) sources[i] = query_source(params_, work, first + i * kStep);
    meet_team(0);
#pragma unroll
    for (int i = 0; i < kTurns; ++i)
      Query(shared_memory(), first + i * kStep).copy(params_, sources[i]);
    cp_async_wait_all();
    const bool is_as_given =
        keys.is_bf16 ? params_.query_terms == 1
                     : keys.codec == Codec::kF16 && params_.plan.q.part.format.dtype == NBK_F16;
    if (!is_as_given) fit_queries(first, factors);
    Tile::fence();
    meet_team(1);
#pragma unroll
    for (int half = 0; half < 2 && !is_as_given; ++half)
      of_queries[half] = factors[at_.first_row() + half * 8 + lane_index() / 4];
  }

  const Params &params_;
  Cursor<Tile> &at_;
  Rows<Tile> &rows_;
};

}  // namespace nbk::attention::tiled

#endif  // CPP_KERNELS_ATTENTION_TILED_CONSUMER_CUH
