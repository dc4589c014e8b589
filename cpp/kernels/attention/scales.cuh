// Takes a leg's scales and zero points to a warp's shared memory. Each token gets a factor, which
// multiplies its scores (K) or its probabilities (V) in f32, and each of its groups gets a level: a
// zero and a scale relative to that factor, both f16. A lone group's relative scale is 1.
#ifndef CPP_KERNELS_ATTENTION_SCALES_CUH
#define CPP_KERNELS_ATTENTION_SCALES_CUH

#include "cpp/kernels/attention/ring.cuh"
#include "cpp/kernels/common/pairs.cuh"

namespace nbk::attention {

// Exponents here are biased, as in an f32.
__device__ __forceinline__ int exponent_of(float value) {
  return static_cast<int>(nbk_f32_bits(value) >> 23 & 0xFF);
}

__device__ __forceinline__ float power_of_two(int exponent) {
  return nbk_f32_from_bits(static_cast<uint32_t>(exponent) << 23);
}

// Probabilities times V's factors must fit f16, whatever the scales. So a warp keeps the exponent
// of the largest factor that it has met in the unit, and takes that to 2^13.
struct ValueRange {
  static constexpr int kLeast = 16;
  static constexpr int kUnscaled = 140;
  static constexpr float kSlack = 1.99F;  // A probability of 2 to this power still fits.

  int top;

  __device__ __forceinline__ static ValueRange first(Codec codec) {
    if (codec == Codec::kBf16) return {kUnscaled};
    return {codec == Codec::kF16 ? 127 : kLeast};
  }

  __device__ __forceinline__ float gain() const { return power_of_two(127 + kUnscaled - top); }
  __device__ __forceinline__ float loss() const { return power_of_two(127 + top - kUnscaled); }
};

template <class V>
class Scales {
 public:
  __device__ __forceinline__ explicit Scales(uint32_t warps_at) : at_(warps_at) {}

  __device__ __forceinline__ uint32_t factors_at(int side) const {
    return at_ + V::kFactorsAt + side * kLegTokens * 4;
  }

  __device__ __forceinline__ uint32_t levels_at(const Job &job, int side) const {
    return at_ + (V::kIsGrouped ? job.sides[side].levels_at : V::kLevelsAt + side * kLegTokens * 4);
  }

  // Starts the loads for the first group, which nothing waits for until `store`.
  __device__ __forceinline__ void fetch(const Job &job, const Slot (&slots)[kOwnTokens],
                                        const Unit &unit) {
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i) slots_[i] = slots[i];
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      load(job.sides[side].scales, unit.sides[side].scales, scales_[side]);
      if (has_zeros(side))
        load(job.sides[side].zero_points, unit.sides[side].zero_points, zero_points_[side]);
    }
  }

  __device__ __forceinline__ void store(const Job &job, const Unit &unit, ValueRange &range) const {
    __syncwarp();
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      float factors[kOwnTokens];
      if (V::kIsGrouped && job.sides[side].groups > 1) {
        store_groups(job, side, unit.sides[side], factors);
      } else {
        store_lone_group(job, side, factors);
      }
      const bool has_scales = !V::kIsGeneral || job.sides[side].scales.element_bytes;
      if (side == 1 && has_scales) {
        const int largest = max(exponent_of(factors[0]), exponent_of(factors[1]));
        range.top = max(range.top, min(__reduce_max_sync(~0U, largest), 254));
      }
#pragma unroll
      for (int i = 0; i < kOwnTokens; ++i) {
        shared<float>(factors_at(side) + own(i)) =
            (has_scales ? factors[i] : 1.0F) * (side == 1 ? range.gain() : 1.0F);
      }
    }
    __syncwarp();
  }

 private:
  __device__ __forceinline__ static constexpr bool has_zeros(int side) {
    return V::kIsGeneral || is_integer(side ? V::kValues : V::kKeys);
  }

  __device__ __forceinline__ static int own(int i) { return (lane_index() + i * kWarp) * 4; }

  // Whether the leg is long enough to have room for this lane's token.
  __device__ __forceinline__ static bool has_room(const Job &job, int i) {
    return !V::kIsGrouped || own(i) < job.levels_step;
  }

  __device__ __forceinline__ static float value_of(const Array &array, uint32_t bits) {
    float halves[2];
    nbk_decode_pair(nbk_format_of(NBK_F16), bits, halves);
    float value = array.dtype == NBK_F16 ? halves[0] : nbk_f32_from_bits(bits << 16);
    if (array.dtype == NBK_F32) value = nbk_f32_from_bits(bits);
    return value;
  }

  __device__ __forceinline__ static uint32_t level_of(const Side &side, uint32_t bits,
                                                      float scale) {
    const Array &array = side.zero_points;
    const int whole = array.dtype == NBK_I8 ? static_cast<int8_t>(bits) : static_cast<int>(bits);
    const float zero = array.element_bytes > 1 ? value_of(array, bits) : static_cast<float>(whole);
    return nbk_encode_pair(nbk_format_of(NBK_F16),
                           (zero + side.bias) * -SmallIntegers<NBK_F16>::kUnit, scale,
                           NBK_OVERFLOW_NONFINITE);
  }

  template <class Element>
  __device__ __forceinline__ static void load_as(const uint8_t *const (&from)[kOwnTokens],
                                                 uint32_t (&bits)[kOwnTokens]) {
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i) bits[i] = load_global<Element>(from[i]);
  }

  // Zeros for an absent array, and for tokens that are left out.
  __device__ __forceinline__ void load(const Array &array, const uint8_t *first,
                                       uint32_t (&bits)[kOwnTokens]) const {
    const uint8_t *from[kOwnTokens];
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i) {
      from[i] = array.at(first, slots_[i].page, slots_[i].token);
      if (slots_[i].page < 0) from[i] = nothing();
      bits[i] = 0;
    }
    if (V::kIsGeneral && !array.is_aligned) {
#pragma unroll 1
      for (int byte = 0; byte < array.element_bytes; ++byte) {
#pragma unroll
        for (int i = 0; i < kOwnTokens; ++i) bits[i] |= uint32_t{from[i][byte]} << byte * 8;
      }
    } else if (array.element_bytes == 2) {
      load_as<uint16_t>(from, bits);
    } else if (array.element_bytes == 4) {
      load_as<uint32_t>(from, bits);
    } else if (array.element_bytes == 1) {
      load_as<uint8_t>(from, bits);
    }
  }

  __device__ __forceinline__ void store_lone_group(const Job &job, int side,
                                                   float (&factors)[kOwnTokens]) const {
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i) {
      factors[i] = value_of(job.sides[side].scales, scales_[side][i]);
      if ((!has_zeros(side) && !V::kIsGrouped) || !has_room(job, i)) continue;
      shared<uint32_t>(levels_at(job, side) + own(i)) =
          level_of(job.sides[side], has_zeros(side) ? zero_points_[side][i] : 0, 1.0F);
    }
  }

  // All groups at once, where they allow it.
  __device__ __forceinline__ void load_runs(const Array &array, const uint8_t *first,
                                            uint64_t (&runs)[kOwnTokens]) const {
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i) {
      runs[i] = 0;
      if (slots_[i].page < 0) continue;
      const uint8_t *from = array.at(first, slots_[i].page, slots_[i].token);
      if (array.run_bytes == 8) runs[i] = load_global<uint64_t>(from);
      if (array.run_bytes == 4) runs[i] = load_global<uint32_t>(from);
    }
  }

  __device__ __forceinline__ void load_group(const Array &array, const uint8_t *first, int group,
                                             const uint64_t (&runs)[kOwnTokens],
                                             uint32_t (&bits)[kOwnTokens]) const {
    if (!array.run_bytes) {
      load(array, first + group * array.group_step, bits);
      return;
    }
    const int width = array.element_bytes * 8;
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i)
      bits[i] = static_cast<uint32_t>(runs[i] >> group * width) & ~0U >> (32 - width);
  }

  // A token's factor is the power of two above its largest scale.
  __device__ __forceinline__ void store_groups(const Job &job, int index, const HeadStarts &starts,
                                               float (&factors)[kOwnTokens]) const {
    const Side &side = job.sides[index];
    uint64_t scales[kOwnTokens];
    uint64_t zero_points[kOwnTokens];
    load_runs(side.scales, starts.scales, scales);
    load_runs(side.zero_points, starts.zero_points, zero_points);
    int tops[kOwnTokens] = {};
    uint32_t bits[kOwnTokens];
#pragma unroll 1
    for (int group = 0; group < side.groups; ++group) {
      load_group(side.scales, starts.scales, group, scales, bits);
#pragma unroll
      for (int i = 0; i < kOwnTokens; ++i) {
        const float scale = value_of(side.scales, bits[i]);
        tops[i] = max(tops[i], min(exponent_of(scale) + 1, 253));
        if (has_room(job, i))
          shared<float>(levels_at(job, index) + group * job.levels_step + own(i)) = scale;
      }
    }
#pragma unroll 1
    for (int group = 0; group < side.groups; ++group) {
      load_group(side.zero_points, starts.zero_points, group, zero_points, bits);
#pragma unroll
      for (int i = 0; i < kOwnTokens; ++i) {
        if (!has_room(job, i)) continue;
        auto &level = shared<uint32_t>(levels_at(job, index) + group * job.levels_step + own(i));
        level = level_of(side, bits[i], nbk_f32_from_bits(level) * power_of_two(254 - tops[i]));
      }
    }
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i) factors[i] = power_of_two(tops[i]);
  }

  uint32_t at_;
  Slot slots_[kOwnTokens];
  uint32_t scales_[2][kOwnTokens];
  uint32_t zero_points_[2][kOwnTokens];
};

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_SCALES_CUH
