// A stage: two KV tiles. Each warp copies its own tokens' K, takes that to registers, and then
// copies their V to the same place.
#ifndef CPP_KERNELS_ATTENTION_APPEND_ATTENTION_STAGE_CUH
#define CPP_KERNELS_ATTENTION_APPEND_ATTENTION_STAGE_CUH

#include "cpp/kernels/attention/append_attention/work.cuh"
#include "cpp/kernels/attention/scores.cuh"
#include "cpp/kernels/common/device/ptx/cp_async.cuh"
#include "cpp/kernels/common/device/ptx/mma.cuh"

namespace nbk::attention::fused {

template <class Config>
__device__ __forceinline__ uint32_t own_tokens_at(int side) {
  return Config::address_of(Config::storage().stage[side % Config::kStages]) +
         warp() * (Config::kWarpTokens * Config::kPitch);
}

// Of K or V. Tokens that are not read become zeros.
template <class Config>
__device__ __forceinline__ void start_copy(const Params &params, int side, Token token) {
  constexpr int kAtOnce = kWarp / Config::kLanes;
  const int piece = lane_index() % Config::kLanes * kPiece;
  const int first = lane_index() / Config::kLanes;
  const uint8_t *from = params.kv[side].codes.data + piece;
  asm volatile("" : "+l"(from));  // Or each copy would add the two again.
  const uint32_t to = own_tokens_at<Config>(side) + first * Config::kPitch + piece;
#pragma unroll 4
  for (int i = 0; i < Config::kWarpTokens; i += kAtOnce) {
    const uint32_t offset = __shfl_sync(~0U, token.offset, first + i);
    cp_async_16_evict_first(to + i * Config::kPitch, from + uint64_t{offset} * kPiece,
                            offset != Token::kUnread);
  }
  cp_async_commit();
}

template <int kLater>
__device__ __forceinline__ void finish_copy() {
  cp_async_wait<kLater>();
  __syncwarp();
}

template <class Config>
__device__ __forceinline__ void prefetch_token(const Array &codes, Token token) {
  constexpr int kLine = 128;
  if (token.offset == Token::kUnread) return;
#pragma unroll
  for (int at = 0; at < 2 * Config::kHead; at += kLine)
    prefetch(SharedSteps<kPiece>::at(codes, token.offset) + at);
}

// One of two steps of 16 elements, for eight rows. `a` has the second step in the place of the
// instruction's other eight rows, whose sums are ignored. Zeros there would cost a move each.
template <nbk_dtype kHalf>
__device__ __forceinline__ void multiply_step(float (&acc)[4], const uint32_t (&a)[4],
                                              const uint32_t (&b)[4], int step) {
  const int first = 2 * step;
  mma_m16n8k16<kHalf>(acc, {a[step], a[1 - step], a[2 + step], a[3 - step]},
                      {b[first], b[first + 1]});
}

// The K of a warp's tokens, as the tensor cores take it.
template <class Config>
struct Keys {
  static constexpr int kOctets = Config::kWarpTokens / 8;
  static constexpr int kChunks = Config::kHead / 32;

  uint32_t of[kOctets][kChunks][4];

  __device__ __forceinline__ void load() {
    const uint32_t at = own_tokens_at<Config>(NBK_SIDE_K) + lane_index() % 8 * Config::kPitch +
                        lane_index() / 8 * kPiece;
#pragma unroll
    for (int i = 0; i < kOctets * kChunks; ++i) {
      ldmatrix_x4(of[i / kChunks][i % kChunks],
                  at + i / kChunks * 8 * Config::kPitch + i % kChunks * 4 * kPiece);
    }
    __syncwarp();
  }

  __device__ __forceinline__ void take_new(int source, bool is_live) {
    if (!__any_sync(~0U, source >= 0)) return;
#pragma unroll
    for (int octet = 0; octet < kOctets; ++octet) {
      const int request = __shfl_sync(~0U, source, octet * 8 + lane_index() / 4);
      if (request < 0) continue;
      const uint32_t at = (is_live ? Config::new_row_at(request, NBK_SIDE_K) : Config::harmless()) +
                          lane_index() % 4 * 4;
#pragma unroll
      for (int i = 0; i < 4 * kChunks; ++i)
        of[octet][i / 4][i % 4] = shared<uint32_t>(at + i * kPiece);
    }
    __syncwarp();
  }

  // Only the first half of the scores means anything.
  __device__ __forceinline__ Scores<Config::kWarpTokens> multiply(int rows, bool is_live) const {
    const uint32_t at =
        (is_live ? Config::row_at(min(lane_index() % 8, rows - 1)) : Config::harmless()) +
        (lane_index() / 8 % 2 * 2 + lane_index() / 16) * kPiece;
    Scores<Config::kWarpTokens> scores = {};
    auto &acc = reinterpret_cast<float (&)[kOctets][4]>(scores.of);
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      uint32_t q[4];
      ldmatrix_x4(q, at + chunk * 4 * kPiece);
#pragma unroll
      for (int i = 0; i < 2 * kOctets; ++i)
        multiply_step<Config::kHalf>(acc[i % kOctets], q, of[i % kOctets][chunk], i / kOctets);
    }
    return scores;
  }
};

// For a whole warp, once its copy of V is done.
template <class Config>
__device__ __forceinline__ void place_new_values(int source) {
  uint32_t left = __ballot_sync(~0U, source >= 0 && lane_index() < Config::kWarpTokens);
#pragma unroll 1
  for (; left; left &= left - 1) {
    const int index = __ffs(static_cast<int>(left)) - 1;
    const int request = __shfl_sync(~0U, source, index);
    if (lane_index() >= Config::kLanes) continue;
    shared<uint4>(own_tokens_at<Config>(NBK_SIDE_V) + index * Config::kPitch +
                  lane_index() * kPiece) =
        shared<uint4>(Config::new_row_at(request, NBK_SIDE_V) + lane_index() * kPiece);
  }
}

// A lane's part of a row over one segment: its row is lane / 4, and its warp has some columns.
template <class Config>
class SegmentSums {
 public:
  OnlineSoftmax softmax;
  float of[Config::kSums];

  __device__ __forceinline__ void clear() {
    softmax = OnlineSoftmax::fresh(Config::kHalf == NBK_BF16 ? OnlineSoftmax::kUnscaledTop
                                                             : OnlineSoftmax::kTopOfOne);
#pragma unroll
    for (float &sum : of) sum = 0;
  }

  // For the whole block. `await_values` comes before the last barrier. A call that is not live
  // is for one warp. It writes nothing, and leaves the stage alone.
  template <class Await>
  __device__ __forceinline__ void add(Scores<Config::kWarpTokens> &scores, bool is_live,
                                      Await await_values) {
    auto &storage = Config::storage();
    const int row = lane_index() / 4;
    const float own = scores.row_max(0);
    if (is_live && lane_index() % 4 == 0) own_in(storage.maxes, row) = own;
    if (is_live) __syncthreads();
    float largest[2];
#pragma unroll
    for (int tile = 0; tile < 2; ++tile) {
      const float4 four = storage.maxes[tile][row];
      largest[tile] = fmaxf(fmaxf(four.x, four.y), fmaxf(four.z, four.w));
    }
    weigh(scores, warp() < kTileWarps ? largest[0] : fmaxf(largest[0], largest[1]), is_live);
    if (is_live) {
      await_values();
      __syncthreads();
    }
    multiply(largest, is_live);
  }

 private:
  static constexpr int kSteps = Config::kWarpTokens / 16;
  static constexpr int kPieces = Config::kColumns / kOctet;
  static constexpr int kTileChunks = Config::kTile / 32;

  template <int kCount>
  __device__ __forceinline__ static float &own_in(float4 (&fours)[2][kCount], int index) {
    return (&fours[warp() / kTileWarps][index].x)[warp() % kTileWarps];
  }

  __device__ __forceinline__ void weigh(Scores<Config::kWarpTokens> &scores, float so_far,
                                        bool is_live) const {
    auto &storage = Config::storage();
    const OnlineSoftmax own = {softmax.top, fmaxf(softmax.row_max, so_far), 0};
    float total = scores.exponentiate(0, own, 0);
    if constexpr (kSteps > 1) total = __fadd_rn(total, scores.exponentiate(0, own, 1));
    if (is_live) own_in(storage.totals, lane_index()) = total;
    if (Config::kHalf == NBK_F16) scores.scale(0, own.gain());
    const auto pair = [&](int i) { return scores.template weights<Config::kHalf>(0, i); };
    uint4 &to = storage.weights[warp() * kSteps / 2][lane_index()];
    if (!is_live) return;
    if constexpr (kSteps > 1) {
      to = {pair(0), pair(2), pair(1), pair(3)};
    } else {
      for (int i = 0; i < 2; ++i) (&to.x)[2 * i + warp() % 2] = pair(i);
    }
  }

  __device__ __forceinline__ void multiply(const float (&largest)[2], bool is_live) {
    auto &storage = Config::storage();
    uint32_t at = is_live ? Config::address_of(storage.stage[Config::kStages - 1]) +
                                lane_index() * Config::kPitch + warp() * 2 * Config::kColumns
                          : Config::harmless();
    const int step = is_live ? 32 * Config::kPitch : 0;
    float acc[kPieces][4] = {};
#pragma unroll
    for (int i = 0; i < Config::kSums; ++i) acc[i / 2][i % 2] = of[i];
#pragma unroll
    for (int tile = 0; tile < 2; ++tile) {
      const float factor = softmax.advance(largest[tile], 0);
#pragma unroll
      for (int i = 0; i < Config::kSums; ++i)
        acc[i / 2][i % 2] = __fmul_rn(acc[i / 2][i % 2], factor);
#pragma unroll
      for (int chunk = 0; chunk < kTileChunks; ++chunk, at += step) {
        const uint4 a = storage.weights[tile * kTileChunks + chunk][lane_index()];
#pragma unroll
        for (int piece = 0; piece < kPieces; ++piece) {
          uint32_t v[4];
          ldmatrix_x4_trans(v, at + piece * kPiece);
          for (int i = 0; i < 2; ++i)
            multiply_step<Config::kHalf>(acc[piece], {a.x, a.y, a.z, a.w}, v, i);
        }
      }
      const float4 four = storage.totals[tile][lane_index()];
      float totals[] = {four.x, four.y, four.z, four.w};
      softmax.add(totals);
    }
#pragma unroll
    for (int i = 0; i < Config::kSums; ++i) of[i] = acc[i / 2][i % 2];
  }
};

}  // namespace nbk::attention::fused

#endif  // CPP_KERNELS_ATTENTION_APPEND_ATTENTION_STAGE_CUH
