// What the row kernels are compiled for. A sampler makes 16 bytes of output from their draws.
#ifndef CPP_KERNELS_CONVERT_FILL_SAMPLERS_CUH
#define CPP_KERNELS_CONVERT_FILL_SAMPLERS_CUH

#include <nibkern/types/words.h>

#include "cpp/kernels/common/device/packet.cuh"
#include "cpp/kernels/convert/fill/sample.h"

namespace nbk::fill {

constexpr int kPacketBits = 8 * kWidestAccess;
using Words = Packet<32, kPacketBits / 32>;

// Where a packet's draws lie.
struct Draws {
  uint64_t seed;
  nbk_stream_place first;
  bool odd;  // Whether the first element's index is.
};

// Whole blocks' worth of the stream. Starting inside a block takes one more, and a shift.
template <int kWords>
__device__ __forceinline__ void read_stream(uint64_t seed, nbk_stream_place from,
                                            uint32_t (&words)[kWords]) {
  uint32_t window[kWords + 4];
  const auto generate = [&](int word) {
    const nbk_philox_block block = nbk_stream_block(seed, from.block + word / 4);
    __builtin_memcpy(&window[word], &block, sizeof block);
  };
#pragma unroll
  for (int i = 0; i < kWords; i += 4) generate(i);
  if (from.bit != 0) {
    generate(kWords);
#pragma unroll
    for (int i = 0; i < kWords + 2; ++i) window[i] = from.bit & 64 ? window[i + 2] : window[i];
#pragma unroll
    for (int i = 0; i < kWords + 1; ++i) window[i] = from.bit & 32 ? window[i + 1] : window[i];
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      window[i] = __funnelshift_r(window[i], window[i + 1], from.bit);
    }
  }
  __builtin_memcpy(words, window, sizeof words);
}

// A rule, and for the samplers that work on all of a word's elements at once, its integers repeated
// in every element of 64 bits.
struct Parameters {
  explicit Parameters(const nbk_fill_rule &given) : rule(given) {
    const uint64_t element = nbk_low_bits(rule.format.bits);
    const uint64_t ones = UINT64_MAX / element;
    bases = (rule.base & element) * ones;
    lasts = rule.last * ones;
    top_bits = ones << (rule.format.bits - 1);
  }

  nbk_fill_rule rule;
  uint64_t bases;
  uint64_t lasts;
  uint64_t top_bits;
};

struct ConstantSampler {
  static bool serves(const nbk_fill_rule &rule) { return rule.method == NBK_FILL_CONSTANT; }

  __device__ __forceinline__ static Words sample(const Parameters &given, Draws /*unused*/) {
    const uint64_t halves[] = {given.bases, given.bases};
    Words out;
    __builtin_memcpy(out.words, halves, sizeof halves);
    return out;
  }
};

struct MaskedSampler {
  static bool serves(const nbk_fill_rule &rule) { return rule.method == NBK_FILL_MASKED; }

  __device__ __forceinline__ static Words sample(const Parameters &given, Draws draws) {
    Words out;
    read_stream(draws.seed, draws.first, out.words);
    uint64_t halves[2];
    __builtin_memcpy(halves, out.words, sizeof halves);
#pragma unroll
    for (uint64_t &half : halves) {
      // Each element's top bit is added apart, so that no carry reaches the next element.
      const uint64_t sum = (half & given.lasts & ~given.top_bits) + (given.bases & ~given.top_bits);
      half = sum ^ (((half & given.lasts) ^ given.bases) & given.top_bits);
    }
    __builtin_memcpy(out.words, halves, sizeof halves);
    return out;
  }
};

template <nbk_fill_method kMethod, nbk_dtype kDtype>
struct Sampler {
  static constexpr int kBits = nbk_dtype_bits(kDtype);
  static constexpr int kCount = kPacketBits / kBits;
  static constexpr int kDrawBits = nbk_fill_draw_bits(kMethod, nbk_format_of(kDtype));
  using Stream = Packet<kDrawBits == 128 ? 64 : kDrawBits, kDrawBits == 128 ? 2 * kCount : kCount>;

  static bool serves(const nbk_fill_rule &rule) {
    if (rule.method != kMethod) return false;
    if (kMethod != NBK_FILL_SCALED) return rule.format.dtype == kDtype;
    return rule.format.kind != NBK_KIND_FLOAT && rule.format.bits == kBits;
  }

  __device__ __forceinline__ static Words sample(const Parameters &given, Draws draws) {
    if constexpr (kMethod == NBK_FILL_SCALED) {
      return integers(given.rule, draws);
    } else {
      float values[kCount];
      Words out;
      if constexpr (kMethod == NBK_FILL_UNIFORM) {
        uniform(given.rule, draws, values);
        nbk_pack(kDtype, out.words, values, kCount, NBK_OVERFLOW_DEFAULT);
      } else {
        normal(given.rule, draws, values);
        nbk_pack(kDtype, out.words, values, kCount, NBK_OVERFLOW_SATURATE);
      }
      return out;
    }
  }

 private:
  __device__ __forceinline__ static Words integers(const nbk_fill_rule &rule, Draws draws) {
    Stream stream;
    read_stream(draws.seed, draws.first, stream.words);
    Packet<kBits, kCount> codes;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const nbk_draw draw = kDrawBits == 128 ? nbk_draw{stream.get(2 * i), stream.get(2 * i + 1)}
                                             : nbk_draw{stream.get(i), 0};
      codes.set(i, nbk_fill_scaled(&rule, draw, kDrawBits) & nbk_low_bits(kBits));
    }
    Words out;
    __builtin_memcpy(out.words, codes.words, sizeof out.words);
    return out;
  }

  __device__ __forceinline__ static void uniform(const nbk_fill_rule &rule, Draws draws,
                                                 float (&values)[kCount]) {
    Stream stream;
    read_stream(draws.seed, draws.first, stream.words);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      values[i] = nbk_fill_uniform_f32(&rule, stream.get(i), kDrawBits);
    }
  }

  __device__ __forceinline__ static void normal(const nbk_fill_rule &rule, Draws draws,
                                                float (&values)[kCount]) {
    // From an odd index, the packet takes half of its first pair, and half of one more.
    const nbk_stream_place first = nbk_stream_advance(draws.first, draws.odd ? -kDrawBits : 0);
    Stream stream;
    read_stream(draws.seed, first, stream.words);
    nbk_fill_normals_f32(&rule, stream.words, values, kCount);
    if (!draws.odd) return;
    uint32_t more[4];
    float pair[2];
    read_stream(draws.seed, nbk_stream_advance(first, int64_t{kCount} * kDrawBits), more);
    nbk_fill_normals_f32(&rule, more, pair, 2);
#pragma unroll
    for (int i = 0; i + 1 < kCount; ++i) values[i] = values[i + 1];
    values[kCount - 1] = pair[0];
  }
};

}  // namespace nbk::fill

#endif  // CPP_KERNELS_CONVERT_FILL_SAMPLERS_CUH
