// Goes ahead of the mainloop, and starts the copies of each KV tile and of each work tile's
// queries.
#ifndef CPP_KERNELS_ATTENTION_DECODE_LOADER_CUH
#define CPP_KERNELS_ATTENTION_DECODE_LOADER_CUH

#include "cpp/kernels/attention/decode/params.cuh"
#include "cpp/kernels/attention/queries.cuh"

namespace nbk::attention::decode {

template <class Config>
class Loader {
 public:
  using Query = QueryRow<kRows, Config::kHead>;

  __device__ __forceinline__ Loader(const Params &params, int work_tiles)
      : tile_(TileWalk<Config::kTile>::of(Config::address_of(Config::storage().list))),
        list_end_(tile_.work_at + work_tiles * sizeof(WorkTile)),
        lookup_(look_up(params, 0)) {}

  // The next to be copied.
  __device__ __forceinline__ const TileWalk<Config::kTile> &tile() const { return tile_; }
  __device__ __forceinline__ bool has_tile() const { return tile_.work_at != list_end_; }

  // Takes the first two KV tiles to L2 while earlier kernels are still running.
  __device__ __forceinline__ void prefetch(const Params &params) const {
    const PageLookup lookups[] = {lookup_, look_up(params, 1)};
    const int head = tile_.work().head;
    Query::prefetch(params, find_queries(params, tile_.work()));
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const Slot slot = lookups[i].slot(params);
      prefetch_head<Keys::kBytes / Config::kTile, true>(params.kv[0].codes, slot, head);
      if (!Config::kSharesStage)
        prefetch_head<Values::kBytes / Config::kTile, true>(params.kv[1].codes, slot, head);
    }
#pragma unroll
    for (int i = 0; i < 2 && Config::kIsScaled; ++i) {
      const Slot slot = lookup_.slot(params);
      TokenScales::of<true>(params.kv[i], slot, head).prefetch(params.kv[i]);
    }
  }

  // The row of q that this lane helps with, if its warp has any.
  __device__ __forceinline__ static int query_row() {
    return warp() * kRowsAtOnce + lane_index() / kLinePieces;
  }

  // The other rows hold anything, which reaches only sums that nobody reads.
  __device__ __forceinline__ static bool has_queries(const WorkTile &work) {
    return warp() * kRowsAtOnce < work.rows;
  }

  __device__ __forceinline__ static Query query() {
    return {Config::address_of(Config::storage().stages.queries), query_row()};
  }

  // For `start_queries`.
  __device__ __forceinline__ static const uint8_t *find_queries(const Params &params,
                                                                const WorkTile &work) {
    return has_queries(work) ? query_source(params, work, query_row()) : nullptr;
  }

  __device__ __forceinline__ static void start_queries(const Params &params, const WorkTile &work,
                                                       const uint8_t *row) {
    if (has_queries(work)) query().copy(params, row, Config::kIsUsual);
  }

  // Starts the tile's copies to these stages. It calls `wait` once it has their
  // addresses.
  template <class Wait>
  __device__ __forceinline__ Token start(const Params &params, int key_stage, int value_stage,
                                         Wait wait) {
    const Token token = lookup_.template token<kWarpTokens>(params, tile_.work());
    const Array &keys = params.kv[0].codes;
    const Array &values = params.kv[Config::kSharesStage ? 0 : 1].codes;
    if constexpr (Config::kIsUsual) {
      typename KeyCopy::Offsets offsets;
      KeyCopy::spread(params.code_steps.offset(token.slot, token.head), offsets);
      const uint32_t present = __ballot_sync(~0U, token.slot.page >= 0);
      copy(params, {keys, offsets, present}, {values, offsets, present}, key_stage, value_stage,
           wait);
    } else {
      copy(params, {keys.at<true>(token.slot, token.head), token.slot},
           {values.at<true>(token.slot, token.head), token.slot}, key_stage, value_stage, wait);
    }
    return token;
  }

  // After `start`: moves on, and starts to look up that tile's pages.
  __device__ __forceinline__ void advance(const Params &params) {
    if (tile_.advance(list_end_)) lookup_ = look_up(params, 0);
  }

 private:
  static constexpr int kWarpTokens = Config::kWarpTokens;
  using Keys = typename Config::Keys;
  using Values = typename Config::Values;
  using KeyCopy = HeadCopy<Keys, kWarpTokens>;
  using ValueCopy = HeadCopy<Values, kWarpTokens>;

  template <class Wait>
  __device__ __forceinline__ static void copy(const Params &params, const KeyCopy &keys,
                                              const ValueCopy &values, int key_stage,
                                              int value_stage, Wait wait) {
    constexpr CacheHint kKeyHint = hint_for(Keys::kWidth);
    constexpr CacheHint kValueHint = hint_for(Values::kWidth);
    auto &stages = Config::storage().stages;
    const uint32_t keys_at = Config::address_of(stages.keys[key_stage]);
    const uint32_t values_at = Config::address_of(stages.values[value_stage]);
    const int key_bytes = params.kv[0].codes.head_bytes;
    const int value_bytes = params.kv[Config::kSharesStage ? 0 : 1].codes.head_bytes;
    wait();
    if (keys.is_whole(key_bytes) && values.is_whole(value_bytes)) {
      keys.template start_whole<kKeyHint>(keys_at);
      if (!Config::kSharesStage) values.template start_whole<kValueHint>(values_at);
    } else {
      keys.template start<kKeyHint>(keys_at, key_bytes);
      if (!Config::kSharesStage) values.template start<kValueHint>(values_at, value_bytes);
    }
  }

  __device__ __forceinline__ PageLookup look_up(const Params &params, int tiles_ahead) const {
    return {params, tile_.work(),
            tile_.first + tiles_ahead * Config::kTile + own_token<kWarpTokens>(), Config::kIsUsual};
  }

  // Leaving L2 first keeps the code, tables and partials there. But a short head shares its line
  // with a neighbour, which another block is about to read.
  __host__ __device__ static constexpr CacheHint hint_for(int width) {
    return width == kLine ? CacheHint::kReadOnce : CacheHint::kWholeLine;
  }

  TileWalk<Config::kTile> tile_;
  uint32_t list_end_;
  PageLookup lookup_;  // Of this lane's token in that tile.
};

}  // namespace nbk::attention::decode

#endif  // CPP_KERNELS_ATTENTION_DECODE_LOADER_CUH
