// The producer warps: they schedule the block's work tiles, and fill the stages with K and V in 16
// bits, whatever the cache holds.
#ifndef CPP_KERNELS_ATTENTION_TILED_PRODUCER_CUH
#define CPP_KERNELS_ATTENTION_TILED_PRODUCER_CUH

#include "cpp/kernels/attention/queries.cuh"
#include "cpp/kernels/attention/tiled/boxes.cuh"
#include "cpp/kernels/attention/tiled/ring.cuh"
#include "cpp/kernels/attention/tiled/widen.cuh"

namespace nbk::attention::tiled {

template <class Tile>
class Producer {
 public:
  __device__ __forceinline__ static void run(const Params &params) {
    const uint32_t list_at = control_at(params, offsetof(Control, list));
    // The stages are idle whenever a list is being made.
    TileScheduler<kTile, kProducerWarps> scheduler(params, shared_memory() + params.stages_at);
    Producer self;
#pragma unroll 1
    for (uint32_t parity = 0;; parity ^= 1) {
      const int listed = scheduler.list(params, list_at);
      if (threadIdx.x == 0)
        shared<Control>(control_at(params)).listed = scheduler.is_done(params) ? ~listed : listed;
      Tile::fence();
      list_barriers(params).full().arrive();
      if (listed > 0) self.fill(params, list_at, list_at + listed * sizeof(WorkTile));
      if (scheduler.is_done(params)) break;
      list_barriers(params).empty().wait(parity);
    }
    cp_async_wait_all();
  }

 private:
  using Shape = typename Tile::Shape;
  static constexpr int kTile = Shape::kTile;
  static constexpr int kWarpTokens = kTile / kProducerWarps;
  static constexpr int kMostCopyGroups = 3;  // Of cp.async, in flight.
  using Layout = Swizzled<kTile, 2 * Shape::kKey>;

  // Where a warp's part of a KV tile is.
  struct Source {
    Token token;
    Boxes<kTile> boxes;
  };

  __device__ __forceinline__ void fill(const Params &params, uint32_t list_at, uint32_t list_end) {
    auto tile = TileWalk<kTile>::of(list_at);
    PageLookup lookup(params, tile.work(), tile.first + own_token<kWarpTokens>());
    if (params.plan.is_table_constant) {
#pragma unroll 1
      for (int i = 0; i < 2; ++i)
        prefetch_head<2 * Shape::kKey, false>(params.kv[i].codes, lookup.slot(params),
                                              tile.work().head);
      prefetch_queries(params, tile.work());
    }
    wait_for_earlier_kernels();
    // No sooner: the kernel that merges splits reads the tables before its own wait.
    allow_next_kernel();
    if constexpr (Tile::kHasTma) {
      if (params.filling == Filling::kMappedHalves)
        return stream<Filling::kMappedHalves>(params, tile, lookup, list_end);
      if (Shape::kKey % kLine == 0 && params.filling == Filling::kMappedE4m3)
        return stream<Filling::kMappedE4m3>(params, tile, lookup, list_end);
    }
    stream<Filling::kAny>(params, tile, lookup, list_end);
  }

  // Each step starts a stage if one is empty, or else finishes the oldest in flight. So neither
  // kind of step waits for the consumers while the other could go on.
  template <Filling kFilling>
  __device__ __forceinline__ void stream(const Params &params, TileWalk<kTile> tile,
                                         PageLookup lookup, uint32_t list_end) {
    const bool has_values = kFilling == Filling::kMappedE4m3 || !params.shares_stage;
    const int most_in_flight = is_mapped<kFilling>(params) ? kMostStages : kMostCopyGroups;
    int in_flight = 0;
    bool finishes_values = false;
    const auto finish_one = [&]() NBK_INLINE_LAMBDA {
      if (finishes_values) {
        finish<kFilling, 1>(params, in_flight - 1);
      } else {
        finish<kFilling, 0>(params, in_flight - 1);
      }
      finishes_values = has_values && !finishes_values;
      --in_flight;
    };
#pragma unroll 1
    for (bool has_tile = true, starts = true; starts;) {
      starts = has_tile;
      // ptxas keeps what may be unset alive through the whole kernel, and spills for it.
      Source source = {};
      if (starts) {
        source.token = lookup.template token<kWarpTokens>(params, tile.work());
        if (is_mapped<kFilling>(params)) source.boxes.find(tile.work(), source.token);
        const bool ends_work = tile.ends_work();
        has_tile = __any_sync(~0U, tile.advance(list_end));
        if (has_tile) lookup = {params, tile.work(), tile.first + own_token<kWarpTokens>()};
        if (has_tile && ends_work) prefetch_queries(params, tile.work());
      }
      constexpr int kUnrolled = kFilling == Filling::kMappedHalves ? 2 : 1;
#pragma unroll kUnrolled
      for (int operand = 0; operand < 2; ++operand) {
        if (operand == 1 && !has_values) break;
#pragma unroll 1
        while (in_flight > 0 &&
               (!starts || in_flight == most_in_flight || !started_.is_empty(params))) {
          if (!is_mapped<kFilling>(params) || finished_.has_landed(params)) finish_one();
        }
        if (!starts) break;
        if (in_flight == 0) started_.barriers(params).empty().wait(started_.parity());
        if (operand == 0) {
          start<kFilling, 0>(params, source);
        } else {
          start<kFilling, 1>(params, source);
        }
        if (kFilling != Filling::kMappedHalves) ++in_flight;
      }
    }
  }

  template <Filling kFilling>
  __device__ __forceinline__ static bool is_mapped(const Params &params) {
    return kFilling != Filling::kAny || (Tile::kHasTma && params.has_maps);
  }

  template <class Rows>
  __device__ __forceinline__ static void copy(uint32_t to, const Array &array, const Token &token,
                                              int pieces) {
    if (array.is_aligned) {
      HeadCopy<Rows, kWarpTokens>(array.at(token.slot, token.head), token.slot)
          .template start<CacheHint::kNone>(to, array.head_bytes, pieces);
    } else {
      gather_heads<Rows, kWarpTokens>(to, array, token.slot, token.head, pieces);
    }
  }

  // A thread takes a row to L2.
  __device__ __forceinline__ static void prefetch_queries(const Params &params,
                                                          const WorkTile &work) {
    const uint8_t *row = query_source(params, work, static_cast<int>(threadIdx.x));
    if (!row || !params.has_aligned_q) return;
#pragma unroll 1
    for (int at = 0; at < 2 * params.plan.k.head_size; at += kLine) prefetch(row + at);
  }

  template <Filling kFilling, int kOperand>
  __device__ __forceinline__ void start(const Params &params, const Source &source) {
    constexpr int kSize = kOperand ? Shape::kValue : Shape::kKey;
    const Token &token = source.token;
    const Stage barriers = started_.barriers(params);
    const uint32_t to = started_.data(params);
    if (kOperand == 0 && lane_index() == 0)
      started_.notes(params).missing[threadIdx.x / kWarp] = token.missing;
    if constexpr (kFilling == Filling::kMappedHalves) {
      source.boxes.template copy<2 * kSize / kLine>(&params.maps[kOperand], to, 2 * kSize / kLine,
                                                    barriers.full());
    } else if (is_mapped<kFilling>(params)) {
      const int panels =
          kFilling == Filling::kAny ? params.pieces[kOperand] / kLinePieces : kSize / kLine;
      source.boxes.template copy<2 * kSize / kLine>(&params.maps[kOperand], to, panels,
                                                    started_.landed(params));
    } else {
      const int pieces = params.pieces[kOperand];
      copy<Swizzled<kTile, 2 * kSize>>(to, params.kv[kOperand].codes, token, pieces);
      // A tail goes after the widened codes.
      if (kOperand == 0 && params.tail.head_bytes)
        copy<Layout>(to + 2 * pieces * kPiece * kTile, params.tail, token,
                     Shape::kKey / kOctet - 2 * pieces);
      cp_async_commit();
    }
    if (kFilling == Filling::kAny) Widener<Shape, kOperand>::note_scales(params, to, token);
    started_.advance(params);
  }

  // The oldest stage in flight, which has `later` behind it. TMA's copies to it have landed.
  template <Filling kFilling, int kOperand>
  __device__ __forceinline__ void finish(const Params &params, int later) {
    const uint32_t stage = finished_.data(params);
    if constexpr (kFilling == Filling::kMappedE4m3) {
      Widener<Shape, kOperand>::template run_unscaled<Codec::kE4m3>(params, stage);
    } else {
      Widener<Shape, kOperand> widener(params, stage, finished_.notes(params));
      static_assert(kMostCopyGroups == 3);
      if (later == 2) {
        cp_async_wait<2>();
      } else if (later == 1) {
        cp_async_wait<1>();
      } else {
        cp_async_wait<0>();
      }
      __syncwarp();
      widener.run(params, stage);
    }
    Tile::fence();
    finished_.barriers(params).full().arrive();
    finished_.advance(params);
  }

  Ring<Shape> started_{1};  // The first pass does not wait.
  Ring<Shape> finished_{0};
};

}  // namespace nbk::attention::tiled

#endif  // CPP_KERNELS_ATTENTION_TILED_PRODUCER_CUH
