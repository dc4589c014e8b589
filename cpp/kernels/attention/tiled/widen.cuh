// Widens a stage's codes where they lie, to the 16 bits that the tensor cores read. A lane does so
// for its own token, from the last piece to the first, so that none is overwritten unread.
#ifndef CPP_KERNELS_ATTENTION_TILED_WIDEN_CUH
#define CPP_KERNELS_ATTENTION_TILED_WIDEN_CUH

#include "cpp/kernels/attention/tiled/params.cuh"

namespace nbk::attention::tiled {

template <class Shape, int kOperand>
class Widener {
 public:
  // Beside the copies: leaves the place of a token's scales in its row, just after the codes.
  __device__ __forceinline__ static void note_scales(const Params &params, uint32_t stage,
                                                     const Token &token) {
    const KvOperand &operand = params.kv[kOperand];
    if (operand.scaling != Scaling::kToken && operand.scaling != Scaling::kValues) return;
    const TokenScales scales = TokenScales::of(operand, token.slot, token.head);
    scales.prefetch(operand);
    if (lane_index() < kWarpTokens) noted(params, stage) = scales;
  }

  // For a whole warp: loads its tokens' scales, and notes their factors.
  __device__ __forceinline__ Widener(const Params &params, uint32_t stage,
                                     StageNotes<Shape::kTile> &notes) {
    const KvOperand &operand = params.kv[kOperand];
    current_ = operand.shared_params;
    if (operand.scaling != Scaling::kToken && operand.scaling != Scaling::kValues) return;
    const int token = own_token<kWarpTokens>();
    __syncwarp();
    scales_ = noted(params, stage);
    if (operand.scaling == Scaling::kValues) return;
    const StoredGroup first = scales_.load(operand, 0);
    factor_ = value_of(operand.scales, first.scale);
    int largest = exponent_of(factor_);
#pragma unroll 1
    for (int group = 1; group < operand.groups; ++group) {
      const uint32_t scale = scales_.load(operand, group).scale;
      largest = max(largest, exponent_of(value_of(operand.scales, scale)));
    }
    if (operand.groups > 1) factor_ = grouped_factor(operand, largest);
    if (lane_index() < kWarpTokens) notes.factors[token] = factor_;
    const int top = kOperand ? __reduce_max_sync(~0U, exponent_of(factor_)) : 0;
    if (kOperand && lane_index() == 0) (&notes.tops.x)[threadIdx.x / kWarp] = top;
    current_ = quant_params_of(operand, first, factor_);
  }

  // For a cache with no scales for tokens.
  template <Codec kCodec>
  __device__ __forceinline__ static void run_unscaled(const Params &params, uint32_t stage) {
    Widener(params.kv[kOperand]).template run_as<kCodec, false>(params.kv[kOperand], stage);
  }

  // For a whole warp, once its copies are done.
  __device__ __forceinline__ void run(const Params &params, uint32_t stage) {
    const KvOperand &operand = params.kv[kOperand];
    if (operand.scaling == Scaling::kValues) {
      scale_to_bf16(operand, stage, params.pieces[kOperand]);
    } else if (operand.codec == Codec::kE4m3) {
      run_as<Codec::kE4m3>(operand, stage);
    } else if (operand.codec == Codec::kInt4) {
      run_as<Codec::kInt4>(operand, stage);
    } else if (operand.codec == Codec::kInt8) {
      run_as<Codec::kInt8>(operand, stage);
    } else if (operand.codec == Codec::kE5m2) {
      run_as<Codec::kE5m2>(operand, stage);
    }
  }

 private:
  static constexpr int kWarpTokens = Shape::kTile / kProducerWarps;
  static constexpr int kLanes = kWarp / kWarpTokens;  // Of a token.
  using Layout = Swizzled<Shape::kTile, kLine>;

  __device__ __forceinline__ explicit Widener(const KvOperand &operand)
      : current_(operand.shared_params) {}

  __device__ __forceinline__ static TokenScales &noted(const Params &params, uint32_t stage) {
    return shared<TokenScales>(stage +
                               Layout::at(own_token<kWarpTokens>(), params.pieces[kOperand]));
  }

  __device__ __forceinline__ void go_to(const KvOperand &operand, int octet) {
    const int group = group_of(operand, octet);
    if (group != group_) current_ = quant_params_of(operand, scales_.load(operand, group), factor_);
    group_ = group;
  }

  // Calls convert(piece, its words, the words of its kWidened pieces), for kBatch at a time.
  template <int kWidened, int kBatch, class Convert>
  __device__ __forceinline__ static void for_pieces(uint32_t stage, int pieces, Convert convert) {
    const int token = own_token<kWarpTokens>();
#pragma unroll 1
    for (int first = pieces - (1 + lane_index() / kWarpTokens) * kBatch; first >= 0;
         first -= kLanes * kBatch) {
      const uint32_t from = stage + Layout::at(token, first);
      uint4 batch[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) batch[i] = shared<uint4>(from ^ (i * kPiece));
      if (kLanes > 1) __syncwarp();
      const uint32_t to = stage + Layout::at(token, first * kWidened);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        uint32_t pairs[4 * kWidened];
        convert(first + i, {batch[i].x, batch[i].y, batch[i].z, batch[i].w}, pairs);
#pragma unroll
        for (int j = 0; j < kWidened; ++j) {
          shared<uint4>(to ^ ((i * kWidened + j) * kPiece)) = {pairs[4 * j], pairs[4 * j + 1],
                                                               pairs[4 * j + 2], pairs[4 * j + 3]};
        }
      }
    }
  }

  // Up to four scales are loaded together. One after another, they would take most of the time.
  __device__ __forceinline__ void scale_to_bf16(const KvOperand &operand, uint32_t stage,
                                                int pieces) const {
    const auto load = [&](int group) NBK_INLINE_LAMBDA {
      return scales_.load(operand, min(group, operand.groups - 1)).scale;
    };
    if (operand.groups > 4) return scale_to_bf16(operand, stage, pieces, load);
    const uint4 four = {load(0), load(1), load(2), load(3)};
    scale_to_bf16(operand, stage, pieces, [&](int group) NBK_INLINE_LAMBDA {
      return group < 2 ? (group == 0 ? four.x : four.y) : (group == 2 ? four.z : four.w);
    });
  }

  template <class ScaleOf>
  __device__ __forceinline__ static void scale_to_bf16(const KvOperand &operand, uint32_t stage,
                                                       int pieces, ScaleOf scale_of) {
    for_pieces<2, 2>(
        stage, pieces,
        [&](int piece, const uint32_t (&words)[4], uint32_t (&pairs)[8]) NBK_INLINE_LAMBDA {
#pragma unroll
          for (int octet = 0; octet < 2; ++octet) {
            const float scale =
                value_of(operand.scales, scale_of(group_of(operand, 2 * piece + octet)));
            float values[kOctet];
            nbk_unpack(NBK_F8_E4M3, values, &words[size_t{2} * octet], kOctet);
#pragma unroll
            for (float &value : values) value = __fmul_rn(value, scale);
            nbk_pack(NBK_BF16, &pairs[size_t{4} * octet], values, kOctet, NBK_OVERFLOW_NONFINITE);
          }
        });
  }

  // K takes the order that the decode kernel's registers have, and V that of its columns.
  template <Codec kCodec, bool kIsGrouped>
  __device__ __forceinline__ void convert(const KvOperand &operand, int piece,
                                          const uint32_t (&words)[4],
                                          uint32_t (&pairs)[4 * pairs_of(kCodec)]) {
    constexpr int kPairs = pairs_of(kCodec);
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      if (kIsGrouped && word * kPairs % 4 == 0) go_to(operand, piece * kPairs + word * kPairs / 4);
      uint32_t own[kPairs];
      widen<kCodec>(words[word], operand.flip, QuantParams::of(current_), kIsGrouped, own);
#pragma unroll
      for (int i = 0; i < kPairs; ++i) {
        if constexpr (kOperand == 0) {
          pairs[4 * i + word] = own[i];
        } else if constexpr (kPairs == 2) {
          pairs[2 * word + i] = own[i];
        } else {
          pairs[4 * word + i] =
              __byte_perm(own[i % 2 * 2], own[i % 2 * 2 + 1], i < 2 ? 0x5410 : 0x7632);
        }
      }
    }
  }

  template <Codec kCodec, bool kMayHaveGroups = true>
  __device__ __forceinline__ void run_as(const KvOperand &operand, uint32_t stage) {
    constexpr int kPairs = pairs_of(kCodec);
    constexpr int kPieces = (kOperand ? Shape::kValue : Shape::kKey) / kOctet / kPairs;
    // A batch divides a lane's pieces, and widens to no more than a line.
    constexpr int kDividing = (kPieces / kLanes) & -(kPieces / kLanes);
    constexpr int kBatch = kDividing < kLinePieces / kPairs ? kDividing : kLinePieces / kPairs;
    using Words = const uint32_t[4];
    using Pairs = uint32_t[4 * kPairs];
    if (kMayHaveGroups && operand.groups > 1) {
      for_pieces<kPairs, 1>(stage, kPieces,
                            [&](int piece, Words &words, Pairs &pairs) NBK_INLINE_LAMBDA {
                              convert<kCodec, true>(operand, piece, words, pairs);
                            });
    } else {
      for_pieces<kPairs, kBatch>(stage, kPieces,
                                 [&](int piece, Words &words, Pairs &pairs) NBK_INLINE_LAMBDA {
                                   convert<kCodec, false>(operand, piece, words, pairs);
                                 });
    }
  }

  TokenScales scales_ = {};
  float factor_ = 0;
  int group_ = 0;
  uint32_t current_;  // That group's quant params.
};

}  // namespace nbk::attention::tiled

#endif  // CPP_KERNELS_ATTENTION_TILED_WIDEN_CUH
