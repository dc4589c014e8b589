// A warp's running sums over its tiles of a unit. Tokens, and then V's elements, are the 16 rows of
// the tensor cores' first operand, so that even a few query rows fill half of the second.
//
// With g = lane / 4, a lane has rows 2 * (lane % 4) and the next of each tile of rows: their scores
// for tokens g and g + 8, and their sums for its own octets of V.
#ifndef CPP_KERNELS_ATTENTION_TILES_CUH
#define CPP_KERNELS_ATTENTION_TILES_CUH

#include "cpp/kernels/attention/queries.cuh"
#include "cpp/kernels/attention/softmax.cuh"

namespace nbk::attention {

// Of 8 x 8 halves, of which a lane has word lane % 4 of row lane / 4.
__device__ __forceinline__ uint32_t transposed(uint32_t word) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(word));
  return word;
}

template <class V>
struct RunningSums {
  float sums[V::kRowTiles][V::kValueOctets][kOctet / 2][4];
  float largest[V::kRowTiles][2];
  float totals[V::kRowTiles][2];  // Of this lane's tokens.
  ValueRange range;

  __device__ __forceinline__ void clear(const Job &job) {
    *this = {};
#pragma unroll
    for (auto &pair : largest) pair[0] = pair[1] = kNoScore;
    range = ValueRange::first(codec_of<V::kValues>(job.sides[1]));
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
    for (int tile = 0; tile < V::kRowTiles; ++tile) scale(tile, shrink, shrink);
    range = wider;
  }

  // Turns scores into probabilities relative to each row's largest so far. That may lag by `slack`,
  // which spares most tiles the rescaling.
  __device__ __forceinline__ void exponentiate(int tile, float (&scores)[4], float slack) {
    float best[] = {fmaxf(scores[0], scores[2]), fmaxf(scores[1], scores[3])};
    if (__any_sync(~0U, best[0] - largest[tile][0] > slack || best[1] - largest[tile][1] > slack)) {
      float shrink[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
#pragma unroll
        for (int distance = 4; distance < kWarp; distance *= 2)
          best[i] = fmaxf(best[i], __shfl_xor_sync(~0U, best[i], distance));
        if (!(best[i] - largest[tile][i] > slack)) best[i] = largest[tile][i];
        shrink[i] = exp2_of(largest[tile][i] - best[i]);
        largest[tile][i] = best[i];
        totals[tile][i] = __fmul_rn(totals[tile][i], shrink[i]);
      }
      scale(tile, shrink[0], shrink[1]);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) scores[i] = exp2_of(scores[i] - largest[tile][i % 2]);
#pragma unroll
    for (int i = 0; i < 2; ++i) totals[tile][i] += scores[i] + scores[i + 2];
  }
};

// One tile's way from K to the sums.
template <class V>
class Tile {
 public:
  __device__ __forceinline__ Tile(const Job &job, const Scales<V> &scales, int round)
      : job_(job), scales_(scales), round_(round) {}

  template <Codec kCodec>
  __device__ __forceinline__ void multiply_keys(const Heads<V::kHead, kCodec, kKeyLanes> &keys) {
#pragma unroll
    for (int octet = 0; octet < V::kKeyOctets; ++octet) {
      const int word = octet * keys.kOctetWords;
      uint32_t pairs[2][4];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        widen<kCodec, V::kIsGrouped>(&keys.words[i][word], job_.sides[0].flip,
                                     levels<kCodec, kKeyLanes>(octet, i), pairs[i]);
      }
      const auto multiply = [&](float (&dot)[4], uint4 query) {
        multiply_tile<half_of(kCodec)>(dot, {pairs[0][0], pairs[1][0], pairs[0][1], pairs[1][1]},
                                       {query.x, query.y});
        multiply_tile<half_of(kCodec)>(dot, {pairs[0][2], pairs[1][2], pairs[0][3], pairs[1][3]},
                                       {query.z, query.w});
      };
#pragma unroll
      for (int tile = 0; tile < V::kRowTiles; ++tile) {
        multiply(scores_[tile], Queries<V>::get(tile, octet));
      }
      if (V::kIsGeneral && kCodec == Codec::kBf16 && job_.plan.q.part.format.dtype == NBK_F16)
        multiply(scores_[0], Queries<V>::get(1, octet));
    }
  }

  __device__ __forceinline__ void weigh(const Leg &leg, const Ring &ring, RunningSums<V> &running) {
    const RowFacts<V> &facts = RowFacts<V>::get();
    const Codec values = codec_of<V::kValues>(job_.sides[1]);
    const bool is_bf16 = values == Codec::kBf16;
    // Without scales the largest probability is better kept at 1, which rounds to itself.
    const float slack = bits_of(values) < 16 ? ValueRange::kSlack : 0;
#pragma unroll
    for (int tile = 0; tile < V::kRowTiles; ++tile) {
      float (&scores)[4] = scores_[tile];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float of_row = facts.factors[row(tile, i)];
        scores[i] = __fmul_rn(scores[i], V::kIsScaled ? factor(0, i / 2) * of_row : of_row);
      }
      if (!leg.is_plain) adjust(leg, ring, tile);
      running.exponentiate(tile, scores, slack);
      uint32_t pairs[2];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const float gain = V::kIsScaled ? factor(1, i) : ValueRange::first(V::kValues).gain();
        const int first = 2 * i;
        const float low = scores[first] * gain;
        const float high = scores[first + 1] * gain;
        pairs[i] = is_bf16
                       ? nbk_encode_pair(nbk_format_of(NBK_BF16), low, high, NBK_OVERFLOW_NONFINITE)
                       : nbk_encode_pair(nbk_format_of(NBK_F16), low, high, NBK_OVERFLOW_NONFINITE);
      }
      weights_[tile] = {transposed(pairs[0]), transposed(pairs[1])};
    }
  }

  template <Codec kCodec>
  __device__ __forceinline__ void multiply_values(
      const Heads<V::kHead, kCodec, kValueLanes> &values, RunningSums<V> &running) const {
#pragma unroll
    for (int octet = 0; octet < V::kValueOctets; ++octet) {
      const int word = octet * values.kOctetWords;
      uint32_t pairs[2][kOctet];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int token = 2 * i;
        widen_across<kCodec, V::kIsGrouped>(&values.words[token][word],
                                            &values.words[token + 1][word], job_.sides[1].flip,
                                            levels<kCodec, kValueLanes>(octet, token), pairs[i]);
      }
#pragma unroll
      for (int tile = 0; tile < V::kRowTiles; ++tile) {
#pragma unroll
        for (int i = 0; i < kOctet; i += 2) {
          multiply_tile<half_of(kCodec)>(
              running.sums[tile][octet][i / 2],
              {pairs[0][i], pairs[0][i + 1], pairs[1][i], pairs[1][i + 1]}, weights_[tile]);
        }
      }
    }
  }

 private:
  __device__ __forceinline__ static int row(int tile, int score) {
    return tile * kRowTile + lane_index() % 4 * 2 + score % 2;
  }

  __device__ __forceinline__ float factor(int side, int index) const {
    return shared<float>(scales_.factors_at(side) +
                         (round_ * kTile + lane_index() / 4 + index * 8) * 4);
  }

  // For the pairs of a lane's octet: of one token of K, or of that token of V and the next.
  template <Codec kCodec, int kLanes>
  __device__ __forceinline__ Levels levels(int octet, int token) const {
    using Own = Heads<V::kHead, kCodec, kLanes>;
    constexpr int kSide = kLanes == kValueLanes;
    const Side &side = job_.sides[kSide];
    uint32_t at = scales_.levels_at(job_, kSide) + (round_ * kTile + Own::token(token)) * 4;
    if constexpr (bits_of(kCodec) == 16 || (!is_integer(kCodec) && !V::kIsGrouped)) {
      return {};
    } else if constexpr (V::kIsGrouped) {
      const int group =
          octet_of(V::kHead, bits_of(kCodec), kLanes, Own::part(), octet) * side.group_reciprocal >>
          16;
      at += min(group, side.groups - 1) * job_.levels_step;
    }
    const uint2 pair =
        kSide ? shared<uint2>(at) : uint2{shared<uint32_t>(at), shared<uint32_t>(at)};
    return {__byte_perm(pair.x, pair.y, 0x5410), __byte_perm(pair.x, pair.y, 0x7632)};
  }

  // The soft cap, ALiBi and the mask.
  __device__ __forceinline__ void adjust(const Leg &leg, const Ring &ring, int tile) {
    const RowFacts<V> &facts = RowFacts<V>::get();
    const int first =
        leg.begin + round_ * NBK_ROUND_TOKENS + static_cast<int>(threadIdx.x / kWarp) * kTile;
    const int end = leg.unit().end;
    if (job_.plan.soft_cap != 0) {
#pragma unroll
      for (float &score : scores_[tile])
        score = __fmul_rn(tanhf(score * job_.inverse_cap), job_.cap);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int token = lane_index() / 4 + i / 2 * 8;
      const uint32_t age = static_cast<uint32_t>(facts.positions[row(tile, i)]) - (first + token);
      // A window can shift the tiles, so that the last ones reach into the next chunk.
      const bool is_seen = age < static_cast<uint32_t>(job_.plan.window) && first + token < end;
      const bool is_cached = shared<const uint8_t *>(ring.heads_at(0, 0) + token * 8) != nothing();
      const float biased =
          fmaf(-facts.slopes[row(tile, i)], static_cast<float>(age), scores_[tile][i]);
      scores_[tile][i] = is_seen ? (is_cached ? biased : job_.missing_score) : -INFINITY;
    }
  }

  const Job &job_;
  const Scales<V> &scales_;
  int round_;
  float scores_[V::kRowTiles][4] = {};
  uint2 weights_[V::kRowTiles];
};

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_TILES_CUH
