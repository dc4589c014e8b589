// A warp's accumulators, and its work on one KV tile. Tokens, and then V's elements, are the 16
// rows of the tensor cores' first operand, so that even a few query rows fill half of the second.
//
// With g = lane / 4, a lane has rows 2 * (lane % 4) and the next of each tile of rows: their scores
// for tokens g and g + 8, and their sums for its own octets of V.
#ifndef CPP_KERNELS_ATTENTION_DECODE_KV_TILE_CUH
#define CPP_KERNELS_ATTENTION_DECODE_KV_TILE_CUH

#include "cpp/kernels/attention/decode/queries.cuh"
#include "cpp/kernels/attention/softmax.cuh"
#include "cpp/kernels/common/device/ptx/mma.cuh"

namespace nbk::attention::decode {

template <class Config>
struct Accumulators {
  float sums[Config::kRowTiles][Config::kValueOctets][kOctet / 2][4];
  OnlineSoftmax softmax[Config::kRowTiles];
  ValueRange range;

  __device__ __forceinline__ void clear(const Params &params) {
    *this = {};
    range = ValueRange::first(codec_of<Config::kValues>(params.kv[1]));
  }

  __device__ __forceinline__ void scale(int tile, float first_row, float second_row) {
#pragma unroll
    for (auto &octet : sums[tile]) {
#pragma unroll
      for (auto &four : octet) {
#pragma unroll
        for (int i = 0; i < 4; ++i) four[i] = __fmul_rn(four[i], i % 2 ? second_row : first_row);
      }
    }
  }

  __device__ __forceinline__ void widen_range(ValueRange wider) {
    if (wider.top == range.top) return;
    const float shrink = power_of_two(max(127 + range.top - wider.top, 0));
#pragma unroll
    for (int tile = 0; tile < Config::kRowTiles; ++tile) scale(tile, shrink, shrink);
    range = wider;
  }
};

// One KV tile: S = K * Q^T, the softmax, and O += V^T * P.
template <class Config>
class KvTile {
 public:
  __device__ __forceinline__ KvTile(const Params &params, const Scales<Config> &scales, int iter)
      : params_(params), scales_(scales), iter_(iter) {}

  template <Codec kCodec>
  __device__ __forceinline__ void multiply_keys(
      const Fragments<Config::kHead, kCodec, kKeyLanes> &keys) {
#pragma unroll
    for (int octet = 0; octet < Config::kKeyOctets; ++octet) {
      const int word = octet * keys.kOctetWords;
      uint32_t pairs[2][4];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        widen<kCodec, Config::kIsGrouped>(&keys.words[i][word], params_.kv[0].flip,
                                          quant_params<kCodec, kKeyLanes>(octet, i), pairs[i]);
      }
      const auto multiply = [&](float (&dot)[4], uint4 query) {
        mma_m16n8k16<half_of(kCodec)>(dot, {pairs[0][0], pairs[1][0], pairs[0][1], pairs[1][1]},
                                      {query.x, query.y});
        mma_m16n8k16<half_of(kCodec)>(dot, {pairs[0][2], pairs[1][2], pairs[0][3], pairs[1][3]},
                                      {query.z, query.w});
      };
#pragma unroll
      for (int tile = 0; tile < Config::kRowTiles; ++tile) {
        multiply(scores_[tile], Queries<Config>::get(tile, octet));
      }
      if (Config::kIsGeneral && kCodec == Codec::kBf16 &&
          params_.plan.q.part.format.dtype == NBK_F16)
        multiply(scores_[0], Queries<Config>::get(1, octet));
    }
  }

  __device__ __forceinline__ void softmax(const PrefetchWindow &window, const AddressRing &ring,
                                          Accumulators<Config> &acc) {
    const auto &row_params = shared_row_params<Config>();
    const Codec values = codec_of<Config::kValues>(params_.kv[1]);
    const bool is_bf16 = values == Codec::kBf16;
    // Without scales the largest probability is better kept at 1, which rounds to itself.
    const float slack = bits_of(values) < 16 ? ValueRange::kSlack : 0;
#pragma unroll
    for (int tile = 0; tile < Config::kRowTiles; ++tile) {
      float (&scores)[4] = scores_[tile];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float of_row = row_params.factors[row(tile, i)];
        scores[i] = __fmul_rn(scores[i], Config::kIsScaled ? factor(0, i / 2) * of_row : of_row);
      }
      if (!window.is_plain) adjust(window, ring, tile);
      acc.softmax[tile].update(scores, slack,
                               [&](float first, float second) { acc.scale(tile, first, second); });
      uint32_t pairs[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float gain =
            Config::kIsScaled ? factor(1, i) : ValueRange::first(Config::kValues).gain();
        const int first = 2 * i;
        const float low = scores[first] * gain;
        const float high = scores[first + 1] * gain;
        pairs[i] = is_bf16
                       ? nbk_encode_pair(nbk_format_of(NBK_BF16), low, high, NBK_OVERFLOW_NONFINITE)
                       : nbk_encode_pair(nbk_format_of(NBK_F16), low, high, NBK_OVERFLOW_NONFINITE);
      }
      weights_[tile] = {movmatrix_transpose(pairs[0]), movmatrix_transpose(pairs[1])};
    }
  }

  template <Codec kCodec>
  __device__ __forceinline__ void multiply_values(
      const Fragments<Config::kHead, kCodec, kValueLanes> &values,
      Accumulators<Config> &acc) const {
#pragma unroll
    for (int octet = 0; octet < Config::kValueOctets; ++octet) {
      const int word = octet * values.kOctetWords;
      uint32_t pairs[2][kOctet];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int token = 2 * i;
        widen_across<kCodec, Config::kIsGrouped>(
            &values.words[token][word], &values.words[token + 1][word], params_.kv[1].flip,
            quant_params<kCodec, kValueLanes>(octet, token), pairs[i]);
      }
#pragma unroll
      for (int tile = 0; tile < Config::kRowTiles; ++tile) {
#pragma unroll
        for (int i = 0; i < kOctet; i += 2) {
          mma_m16n8k16<half_of(kCodec)>(
              acc.sums[tile][octet][i / 2],
              {pairs[0][i], pairs[0][i + 1], pairs[1][i], pairs[1][i + 1]}, weights_[tile]);
        }
      }
    }
  }

 private:
  __device__ __forceinline__ static int row(int tile, int score) {
    return tile * kRowTile + lane_index() % 4 * 2 + score % 2;
  }

  __device__ __forceinline__ float factor(int operand, int index) const {
    return shared<float>(scales_.factors_at(operand) +
                         (iter_ * kTile + lane_index() / 4 + index * 8) * 4);
  }

  // For the pairs of a lane's octet: of one token of K, or of that token of V and the next.
  template <Codec kCodec, int kLanes>
  __device__ __forceinline__ QuantParams quant_params(int octet, int token) const {
    using Own = Fragments<Config::kHead, kCodec, kLanes>;
    constexpr int kOperand = kLanes == kValueLanes;
    const KvOperand &operand = params_.kv[kOperand];
    uint32_t at =
        scales_.quant_params_at(params_, kOperand) + (iter_ * kTile + Own::token(token)) * 4;
    if constexpr (bits_of(kCodec) == 16 || (!is_integer(kCodec) && !Config::kIsGrouped)) {
      return {};
    } else if constexpr (Config::kIsGrouped) {
      const int group = octet_of(Config::kHead, bits_of(kCodec), kLanes, Own::part(), octet) *
                            operand.group_reciprocal >>
                        16;
      at += min(group, operand.groups - 1) * params_.quant_params_step;
    }
    const uint2 pair =
        kOperand ? shared<uint2>(at) : uint2{shared<uint32_t>(at), shared<uint32_t>(at)};
    return {__byte_perm(pair.x, pair.y, 0x5410), __byte_perm(pair.x, pair.y, 0x7632)};
  }

  // The soft cap, ALiBi and the mask.
  __device__ __forceinline__ void adjust(const PrefetchWindow &window, const AddressRing &ring,
                                         int tile) {
    const auto &row_params = shared_row_params<Config>();
    const int first =
        window.begin + iter_ * NBK_ITER_TOKENS + static_cast<int>(threadIdx.x / kWarp) * kTile;
    const int end = window.work().end;
    if (params_.plan.soft_cap != 0) {
#pragma unroll
      for (float &score : scores_[tile])
        score = __fmul_rn(tanhf(score * params_.inverse_cap), params_.cap);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int token = lane_index() / 4 + i / 2 * 8;
      const uint32_t age =
          static_cast<uint32_t>(row_params.positions[row(tile, i)]) - (first + token);
      // A sliding window can shift the tiles, so that the last ones reach into the next split.
      const bool is_seen =
          age < static_cast<uint32_t>(params_.plan.sliding_window) && first + token < end;
      const bool is_cached = shared<const uint8_t *>(ring.heads_at(0, 0) + token * 8) != nothing();
      const float biased =
          fmaf(-row_params.slopes[row(tile, i)], static_cast<float>(age), scores_[tile][i]);
      scores_[tile][i] = is_seen ? (is_cached ? biased : params_.missing_score) : -INFINITY;
    }
  }

  const Params &params_;
  const Scales<Config> &scales_;
  int iter_;
  float scores_[Config::kRowTiles][4] = {};
  uint2 weights_[Config::kRowTiles];
};

}  // namespace nbk::attention::decode

#endif  // CPP_KERNELS_ATTENTION_DECODE_KV_TILE_CUH
