// Folds a cluster's segments in order, and writes the result. Warp w of every block has the same
// columns, and sends its partials to warp w of block w % blocks.
#ifndef CPP_KERNELS_ATTENTION_APPEND_ATTENTION_FOLD_CUH
#define CPP_KERNELS_ATTENTION_APPEND_ATTENTION_FOLD_CUH

#include "cpp/kernels/attention/append_attention/stage.cuh"
#include "cpp/kernels/attention/epilogue.cuh"
#include "cpp/kernels/attention/gate.h"
#include "cpp/kernels/common/device/ptx/cluster.cuh"
#include "cpp/kernels/common/device/ptx/tma.cuh"

namespace nbk::attention::fused {

template <class Config>
__device__ __forceinline__ Mbarrier partials_barrier(int of_warp) {
  return {Config::address_of(&Config::storage().barriers[of_warp])};
}

template <class Config>
struct Partial {
  float row_max = kNoScore;
  float total = 0;
  float sums[4 * Config::kQuads - 2] = {};

  // For a whole warp.
  __device__ __forceinline__ static Partial of(const SegmentSums<Config> &segment) {
    Partial partial = {segment.softmax.row_max, quad_sum(segment.softmax.total)};
#pragma unroll
    for (int i = 0; i < Config::kSums; ++i) {
      partial.sums[i] = Config::kHalf == NBK_F16 ? __fmul_rn(segment.of[i], segment.softmax.loss())
                                                 : segment.of[i];
    }
    return partial;
  }

  __device__ __forceinline__ float4 &quad(int i) { return reinterpret_cast<float4 *>(this)[i]; }

  __device__ __forceinline__ void add(const Partial &next) {
    const Fold fold = Fold::of(row_max, next.row_max);
    row_max = fold.row_max;
    total = fold(total, next.total);
#pragma unroll
    for (int i = 0; i < Config::kSums; ++i) sums[i] = fold(sums[i], next.sums[i]);
  }
};

// A lane's pairs of a row of the output, which has q's format, as has the gate.
template <class Config>
class Output {
 public:
  // Starts to load the gate. Nothing is read or written unless `is_live`.
  __device__ __forceinline__ Output(const Params &params, const Place &place, bool is_live)
      : column_(warp() * Config::kColumns + lane_index() % 4 * 2),
        writes_(is_live && lane_index() / 4 < place.rows),
        to_(params.out.at(place.request, place.query_head()) + size_t{2} * column_) {
    if (!writes_ || !params.gate.first) return;
    const uint8_t *gates = params.gate.at(place.request, place.query_head()) + size_t{2} * column_;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) gates_[i] = load_global<uint32_t>(gates + size_t{kPiece} * i);
  }

  __device__ __forceinline__ void write(const Params &params, const Place &place,
                                        const Partial<Config> &folded, float sink) const {
    RowWriter writer = RowWriter::of(params, place.request, place.query_head(), folded.row_max,
                                     folded.total, sink, writes_ && column_ == 0);
    writer.dtype = Config::kHalf;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const float2 pair = writer.scaled({folded.sums[2 * i], folded.sums[2 * i + 1]});
      uint32_t word = encode(writer.saturated(pair.x), writer.saturated(pair.y));
      if (params.gate.first) word = gated(gates_[i], word);
      if (writes_) reinterpret_cast<uint32_t *>(to_)[i * kPiece / 4] = word;
    }
  }

 private:
  static constexpr int kPairs = Config::kSums / 2;

  __device__ __forceinline__ static uint32_t encode(float low, float high) {
    return nbk_encode_pair(nbk_format_of(Config::kHalf), low, high, NBK_OVERFLOW_NONFINITE);
  }

  __device__ __noinline__ static uint32_t gated(uint32_t gate, uint32_t word) {
    float gates[2];
    float values[2];
    nbk_decode_pair(nbk_format_of(Config::kHalf), gate, gates);
    nbk_decode_pair(nbk_format_of(Config::kHalf), word, values);
    return encode(nbk_gated_output(gates[0], values[0]), nbk_gated_output(gates[1], values[1]));
  }

  int column_;
  bool writes_;
  uint8_t *to_;
  uint32_t gates_[kPairs] = {};
};

// One warp's part in a round. Nothing is sent, received or written unless `is_live`.
template <class Config>
class ClusterFold {
 public:
  // `blocks` are those of the cluster that have a segment.
  __device__ __forceinline__ explicit ClusterFold(int blocks) : owner_(warp()) {
#pragma unroll 1
    while (owner_ >= blocks) owner_ -= blocks;  // Shorter than a division.
  }

  __device__ __forceinline__ bool owns(const Place &place) const { return owner_ == place.rank; }

  __device__ __forceinline__ void send(const Place &place, const SegmentSums<Config> &segment,
                                       bool is_live) const {
    Partial<Config> partial = Partial<Config>::of(segment);
    if (!is_live || lane_index() / 4 >= place.rows) return;
#pragma unroll
    for (int i = 0; i < Config::kQuads; ++i) {
      store_in_block(owner_, entry_at(warp() - owner_ + place.rank) + i * kQuadBytes,
                     partial.quad(i), partials_barrier<Config>(warp()));
    }
  }

  // For a warp that owns its columns: the fold of all rounds so far. In this one, the first `count`
  // blocks have sent a partial.
  __device__ __forceinline__ Partial<Config> receive(const Params &params, const Place &place,
                                                     int count, int round, bool is_live) const {
    constexpr int kAtOnce = Config::kHead <= 128 ? 4 : 2;
    const Mbarrier barrier = partials_barrier<Config>(warp());
    Partial<Config> folded = round > 0 ? load(kept_at(params)) : Partial<Config>{};
    if (is_live) {
      if (lane_index() == 0) expect_bytes(barrier, count * place.rows * 4 * Config::kQuads * 16);
      __syncwarp();
      barrier.arrive();
      barrier.wait(round % 2);
    }
    if (!is_live || lane_index() / 4 >= place.rows) count = 0;
    uint32_t at = entry_at(warp() - owner_);
#pragma unroll 1
    do {
      Partial<Config> next[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (i < count) next[i] = load(at + i * kBytes);
      }
#pragma unroll
      for (const Partial<Config> &partial : next) folded.add(partial);
      at += kAtOnce * kBytes;
      count -= kAtOnce;
    } while (count > 0);
    __syncwarp();
    return folded;
  }

  // For the next round.
  __device__ __forceinline__ static void keep(const Params &params, Partial<Config> folded) {
#pragma unroll
    for (int i = 0; i < Config::kQuads; ++i)
      shared<float4>(kept_at(params) + i * kQuadBytes) = folded.quad(i);
  }

 private:
  static constexpr int kQuadBytes = kWarp * 16;
  static constexpr int kBytes = Config::kQuads * kQuadBytes;

  __device__ __forceinline__ static uint32_t entry_at(int index) {
    return Config::address_of(Config::storage().partials) + index * kBytes + lane_index() * 16;
  }

  // With several rounds, all of two or more blocks have segments, and fill only eight entries.
  __device__ __forceinline__ static uint32_t kept_at(const Params &params) {
    return entry_at(kWarps + (warp() >> params.cluster_shift));
  }

  __device__ __forceinline__ static Partial<Config> load(uint32_t at) {
    Partial<Config> partial;
#pragma unroll
    for (int i = 0; i < Config::kQuads; ++i) partial.quad(i) = shared<float4>(at + i * kQuadBytes);
    return partial;
  }

  int owner_;
};

}  // namespace nbk::attention::fused

#endif  // CPP_KERNELS_ATTENTION_APPEND_ATTENTION_FOLD_CUH
