// A warp's two products on a KV tile, whose codes it widens in registers. For S = Q * K^T it has
// some of the tokens, and for O += P * V some of the columns.
#ifndef CPP_KERNELS_ATTENTION_DECODE_PRODUCTS_CUH
#define CPP_KERNELS_ATTENTION_DECODE_PRODUCTS_CUH

#include "cpp/kernels/attention/decode/params.cuh"
#include "cpp/kernels/attention/scales.cuh"
#include "cpp/kernels/attention/scores.cuh"
#include "cpp/kernels/common/device/ptx/mma.cuh"

namespace nbk::attention::decode {

__host__ __device__ constexpr nbk_dtype half_of(Codec codec) {
  return codec == Codec::kBf16 ? NBK_BF16 : NBK_F16;
}

template <class Config>
__device__ __forceinline__ void multiply_keys(const Params &params, uint32_t queries, uint32_t keys,
                                              Scores<Config::kWarpTokens> &scores) {
  constexpr Codec kCodec = Config::kKeys;
  constexpr int kPairs = pairs_of(kCodec);
  const int lane = lane_index();
  const int first = warp() * Config::kWarpTokens;
  queries += Config::Queries::at(lane % 16, lane / 16);
  keys += Config::Keys::at(first + lane / 16 * 8 + lane % 8, lane / 8 % 2);
  auto &acc = reinterpret_cast<float (&)[Config::kWarpTokens / 8][4]>(scores.of);
  scores = {};
#pragma unroll
  for (int piece = 0; piece < Config::kHead / kOctet / kPairs; piece += 2) {
    uint32_t pairs[2 * Config::kWarpSteps][2 * kPairs];
#pragma unroll
    for (int octet = 0; octet < 2 * Config::kWarpSteps; octet += 2) {
      uint32_t words[4];
      ldmatrix_x4(words, Config::Keys::moved(keys, piece) + octet * 8 * Config::Keys::kWidth);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        QuantParams quant_params = {};
        if constexpr (is_integer(kCodec)) {
          const int group = Config::kIsGrouped ? group_of(params.kv[0], (piece + i % 2) * 4) : 0;
          const uint32_t word =
              Config::storage().key_params[group][first + (octet + i / 2) * 8 + lane / 4];
          quant_params = Config::kIsGrouped ? QuantParams::of(word) : QuantParams{word};
        }
        widen<kCodec>(words[i], params.kv[0].flip, quant_params,
                      Config::kIsGrouped && is_integer(kCodec),
                      pairs[octet + i / 2] + i % 2 * kPairs);
      }
    }
#pragma unroll
    for (int step = 0; step < kPairs; ++step) {
      uint32_t a[4];
      ldmatrix_x4(a, Config::Queries::moved(queries, piece * kPairs + 2 * step));
#pragma unroll
      for (int i = 0; i < 2 * Config::kWarpSteps; ++i)
        mma_m16n8k16<half_of(kCodec)>(acc[i], a, {pairs[i][2 * step], pairs[i][2 * step + 1]});
    }
  }
}

// A warp's sums. The 16-bit halves of a piece of V are the eight columns of an instruction, and
// each code in a half has its own instruction. Two warps may share a piece of nibbles.
template <class Config>
struct ValueSums {
  static constexpr Codec kCodec = Config::kValues;
  static constexpr int kPairs = pairs_of(kCodec);
  static constexpr int kColumns =
      Config::kValueHead < 16 * Config::kWarps ? 16 : Config::kValueHead / Config::kWarps;
  static constexpr int kSharers = kOctet * kPairs > kColumns ? 2 : 1;
  static constexpr int kCodes = kPairs / kSharers;  // That the warp has of a half.
  static constexpr int kPieces = kColumns / kOctet / kCodes;
  static constexpr int kCount = kColumns / 2;

  float of[kPieces * kCodes][4];

  __device__ __forceinline__ static bool has_columns() {
    return Config::kWarps * kColumns == Config::kValueHead ||
           warp() * kColumns < Config::kValueHead;
  }
  __device__ __forceinline__ static int first_piece() { return warp() / kSharers * kPieces; }

  __device__ __forceinline__ static int first_column() {
    return (first_piece() * 4 + lane_index() % 4) * 2 * kPairs + warp() % kSharers * kCodes;
  }

  // From there to a lane's pair of sums, as `gather` leaves them.
  __device__ __forceinline__ static int offset(int pair) {
    return pair / kCodes * 8 * kPairs + pair % kCodes * 2 * kSharers;
  }

  __device__ __forceinline__ void gather(float (&sums)[kCount]) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int half = i / 2 % 2;
      const int own = i / 4 % kCodes * 2 + i % 2;  // Among the lane's columns of a piece.
      sums[i] = of[i / 4 / kCodes * kCodes + own % kCodes][half * 2 + own / kCodes];
    }
  }

  __device__ __forceinline__ void scale(int half, float factor) {
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      float &sum = of[i / 2][2 * half + i % 2];
      sum = __fmul_rn(sum, factor);
    }
  }

  // `stage` is that of V's quant params.
  __device__ __forceinline__ void multiply(const Params &params, uint32_t values, int stage) {
#pragma unroll
    for (int chunk = 0; chunk < Config::kTile / 32; ++chunk) {
      for_fragments(params, values, stage, chunk,
                    [](float (&acc)[4], const uint32_t (&a)[4], uint2 b, int)
                        NBK_INLINE_LAMBDA { mma_m16n8k16<half_of(kCodec)>(acc, a, b); });
    }
  }

  // The same for a KV tile whose tokens the rows do not all see. A weight of 0 would not keep out a
  // NaN or an infinity, so each query token has its own turn at those.
  __device__ __forceinline__ void multiply_apart(const Params &params,
                                                 const TileWalk<Config::kTile> &tile,
                                                 uint32_t values, int stage) {
    const WorkTile &work = tile.work();
    const int own[] = {Row::of(params, work, lane_index() / 4).token,
                       Row::of(params, work, lane_index() / 4 + 8).token};
#pragma unroll 1
    for (int chunk = 0; chunk < Config::kTile / 32; ++chunk) {
      const int first = tile.first + chunk * 32;
      const bool differs = tile.differs_by_row(first, 32);
      const int last = Row::of(params, work, differs ? kRows : 0).token;
#pragma unroll 1
      for (Row row = Row::of(params, work, 0); row.token <= last; ++row.token, ++row.position) {
        const auto seen = Seen<32>::of(params, work, row, first);
        for_fragments(
            params, values, stage, chunk,
            [&](float (&acc)[4], const uint32_t (&a)[4], uint2 b, int token) NBK_INLINE_LAMBDA {
              float sums[] = {acc[0], acc[1], acc[2], acc[3]};
              mma_m16n8k16<half_of(kCodec)>(
                  sums, a, {b.x & seen.pair_mask(token), b.y & seen.pair_mask(token + 8)});
#pragma unroll
              for (int i = 0; i < 4; ++i)
                acc[i] = !differs || own[i / 2] == row.token ? sums[i] : acc[i];
            });
      }
    }
  }

 private:
  // Calls use(accumulators, weights, V's fragment, its first token in the chunk), for 32 tokens.
  template <class Use>
  __device__ __forceinline__ void for_fragments(const Params &params, uint32_t values, int stage,
                                                int chunk, Use use) {
    auto &storage = Config::storage();
    values += Config::Values::at(lane_index(), first_piece()) + chunk * 32 * Config::Values::kWidth;
    const uint4 weights[] = {storage.weights[2 * chunk][lane_index()],
                             storage.weights[2 * chunk + 1][lane_index()]};
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      uint32_t words[4];
      ldmatrix_x4_trans(words, Config::Values::moved(values, piece));
      uint32_t pairs[4][kPairs];
      widen_tokens(params, stage, chunk, first_piece() + piece, words, pairs);
#pragma unroll
      for (int i = 0; i < 2 * kCodes; ++i) {
        const uint4 a = weights[i / kCodes];
        const int octet = i / kCodes * 2;
        use(of[piece * kCodes + i % kCodes], {a.x, a.y, a.z, a.w},
            {pairs[octet][i % kCodes], pairs[octet + 1][i % kCodes]}, octet * 8);
      }
    }
  }

  // A word has a half of each of two tokens, and a pair one code of both.
  __device__ __forceinline__ static void widen_tokens(const Params &params, int stage, int chunk,
                                                      int piece, const uint32_t (&words)[4],
                                                      uint32_t (&pairs)[4][kPairs]) {
    uint32_t quant_params[2][4] = {};
    if constexpr (is_integer(kCodec)) {
      const int group = Config::kIsGrouped ? group_of(params.kv[1], piece * 4) : 0;
#pragma unroll
      for (int i = 0; i < 1 + Config::kIsGrouped; ++i) {
        const uint4 four = reinterpret_cast<const uint4 *>(
            Config::storage().value_params[stage][i][group])[chunk * 4 + lane_index() % 4];
        __builtin_memcpy(quant_params[i], &four, sizeof four);
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t word =
          kPairs == 2 ? __byte_perm(words[i], 0, 0x3120) : words[i] >> (warp() % kSharers * 8);
      widen<kCodec>(word, params.kv[1].flip, {quant_params[0][i], quant_params[1][i]},
                    Config::kIsGrouped, pairs[i]);
    }
  }
};

}  // namespace nbk::attention::decode

#endif  // CPP_KERNELS_ATTENTION_DECODE_PRODUCTS_CUH
