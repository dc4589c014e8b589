// Takes a prefetch window's scales and zero points to a warp's shared memory. Each token gets a
// factor, which multiplies its scores (K) or its probabilities (V) in f32, and each of its groups
// gets quant params: a zero and a scale relative to that factor, both f16. A lone group's relative
// scale is 1.
#ifndef CPP_KERNELS_ATTENTION_DECODE_SCALES_CUH
#define CPP_KERNELS_ATTENTION_DECODE_SCALES_CUH

#include "cpp/kernels/attention/decode/addresses.cuh"
#include "cpp/kernels/common/device/pairs.cuh"

namespace nbk::attention::decode {

// Exponents here are biased, as in an f32.
__device__ __forceinline__ int exponent_of(float value) {
  return static_cast<int>(nbk_f32_bits(value) >> 23 & 0xFF);
}

__device__ __forceinline__ float power_of_two(int exponent) {
  return nbk_f32_from_bits(static_cast<uint32_t>(exponent) << 23);
}

// Probabilities times V's factors must fit f16, whatever the scales. So a warp keeps the exponent
// of the largest factor that it has met in the work tile, and takes that to 2^13.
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

template <class Config>
class Scales {
 public:
  __device__ __forceinline__ explicit Scales(uint32_t warps_at) : at_(warps_at) {}

  __device__ __forceinline__ uint32_t factors_at(int operand) const {
    return at_ + Config::kFactorsAt + operand * kWindowTokens * 4;
  }

  __device__ __forceinline__ uint32_t quant_params_at(const Params &params, int operand) const {
    return at_ + (Config::kIsGrouped ? params.quant_params_at[operand]
                                     : Config::kQuantParamsAt + operand * kWindowTokens * 4);
  }

  // Starts loads that nothing waits for until `store`. A kernel for groups has no registers to keep
  // their results in, so it only takes them as far as L2.
  __device__ __forceinline__ void fetch(const Params &params, const Slot (&slots)[kOwnTokens],
                                        const WorkTile &work) {
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i) slots_[i] = slots[i];
#pragma unroll
    for (int operand = 0; operand < 2; ++operand) {
      if constexpr (Config::kIsGrouped) {
        prefetch_first(params.kv[operand].scales, work.kv[operand].scales);
        if (has_zeros(operand))
          prefetch_first(params.kv[operand].zero_points, work.kv[operand].zero_points);
      } else {
        lone_[operand] = load_lone_group(params, operand, work);
      }
    }
  }

  __device__ __forceinline__ void store(const Params &params, const WorkTile &work,
                                        ValueRange &range) const {
    __syncwarp();
#pragma unroll
    for (int operand = 0; operand < 2; ++operand) {
      float factors[kOwnTokens];
      if (has_runs(params, operand)) {
        store_runs(params, operand, work.kv[operand], factors);
      } else if (Config::kIsGrouped && params.kv[operand].groups > 1) {
        store_groups(params, operand, work.kv[operand], factors);
      } else {
        store_lone_group(
            params, operand,
            Config::kIsGrouped ? load_lone_group(params, operand, work) : lone_[operand], factors);
      }
      const bool has_scales = !Config::kIsGeneral || params.kv[operand].scales.element_bytes;
      if (operand == 1 && has_scales) {
        const int largest = max(exponent_of(factors[0]), exponent_of(factors[1]));
        range.top = max(range.top, min(__reduce_max_sync(~0U, largest), 254));
      }
#pragma unroll
      for (int i = 0; i < kOwnTokens; ++i) {
        shared<float>(factors_at(operand) + own(i)) =
            (has_scales ? factors[i] : 1.0F) * (operand == 1 ? range.gain() : 1.0F);
      }
    }
    __syncwarp();
  }

 private:
  // As they are stored.
  struct LoneGroup {
    uint32_t scales[kOwnTokens];
    uint32_t zero_points[kOwnTokens];
  };

  static constexpr bool kReadsRuns = Config::kIsGrouped && !Config::kIsGeneral;

  __device__ __forceinline__ static constexpr bool has_zeros(int operand) {
    return Config::kIsGeneral || is_integer(operand ? Config::kValues : Config::kKeys);
  }

  __device__ __forceinline__ static int own(int i) { return (lane_index() + i * kWarp) * 4; }

  // Whether the window is long enough to have room for this lane's token.
  __device__ __forceinline__ static bool has_room(const Params &params, int i) {
    return !Config::kIsGrouped || lane_index() + i * kWarp < params.window_iters * kTile;
  }

  __device__ __forceinline__ static float value_of(const Array &array, uint32_t bits) {
    float halves[2];
    nbk_decode_pair(nbk_format_of(NBK_F16), bits, halves);
    float value = array.dtype == NBK_F16 ? halves[0] : nbk_f32_from_bits(bits << 16);
    if (array.dtype == NBK_F32) value = nbk_f32_from_bits(bits);
    return value;
  }

  __device__ __forceinline__ static uint32_t quant_params_of(const KvOperand &operand,
                                                             uint32_t bits, float scale) {
    const Array &array = operand.zero_points;
    const int whole = array.dtype == NBK_I8 ? static_cast<int8_t>(bits) : static_cast<int>(bits);
    const float zero = array.element_bytes > 1 ? value_of(array, bits) : static_cast<float>(whole);
    return nbk_encode_pair(nbk_format_of(NBK_F16),
                           (zero + operand.bias) * -SmallIntegers<NBK_F16>::kUnit, scale,
                           NBK_OVERFLOW_NONFINITE);
  }

  template <class Element, class Bits>
  __device__ __forceinline__ static void load_as(const uint8_t *const (&from)[kOwnTokens],
                                                 Bits (&bits)[kOwnTokens]) {
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i) bits[i] = static_cast<Bits>(load_global<Element>(from[i]));
  }

  // Zeros for an absent array, and for tokens that are left out.
  template <class Bits>
  __device__ __forceinline__ void load(const Array &array, const uint8_t *first, int elements,
                                       Bits (&bits)[kOwnTokens]) const {
    const int bytes = array.element_bytes * elements;
    const uint8_t *from[kOwnTokens];
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i) {
      from[i] = array.at(first, slots_[i].page, slots_[i].token);
      if (slots_[i].page < 0) from[i] = nothing();
      bits[i] = 0;
    }
    if (Config::kIsGeneral && !array.is_aligned) {
#pragma unroll 1
      for (int byte = 0; byte < bytes; ++byte) {
#pragma unroll
        for (int i = 0; i < kOwnTokens; ++i) bits[i] |= uint32_t{from[i][byte]} << byte * 8;
      }
    } else if (sizeof(Bits) == 8 && bytes == 8) {
      load_as<uint64_t>(from, bits);
    } else if (bytes == 2) {
      load_as<uint16_t>(from, bits);
    } else if (bytes == 4) {
      load_as<uint32_t>(from, bits);
    } else if (bytes == 1) {
      load_as<uint8_t>(from, bits);
    }
  }

  __device__ __forceinline__ void prefetch_first(const Array &array, const uint8_t *first) const {
#pragma unroll
    for (const Slot slot : slots_) {
      if (slot.page >= 0 && array.element_bytes) prefetch(array.at(first, slot.page, slot.token));
    }
  }

  __device__ __forceinline__ LoneGroup load_lone_group(const Params &params, int operand,
                                                       const WorkTile &work) const {
    LoneGroup group = {};
    load(params.kv[operand].scales, work.kv[operand].scales, 1, group.scales);
    if (has_zeros(operand))
      load(params.kv[operand].zero_points, work.kv[operand].zero_points, 1, group.zero_points);
    return group;
  }

  __device__ __forceinline__ void store_lone_group(const Params &params, int operand,
                                                   LoneGroup group,
                                                   float (&factors)[kOwnTokens]) const {
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i) {
      factors[i] = value_of(params.kv[operand].scales, group.scales[i]);
      if ((!has_zeros(operand) && !Config::kIsGrouped) || !has_room(params, i)) continue;
      shared<uint32_t>(quant_params_at(params, operand) + own(i)) =
          quant_params_of(params.kv[operand], group.zero_points[i], 1.0F);
    }
  }

  __device__ __forceinline__ static bool has_runs(const Params &params, int operand) {
    return kReadsRuns && (operand == 1 || Config::kKeys == Config::kValues) &&
           params.kv[operand].has_runs;
  }

  __device__ __forceinline__ static uint32_t element_of(const Array &array, uint64_t run,
                                                        int group) {
    const int width = array.element_bytes * 8;
    return static_cast<uint32_t>(run >> group * width) & static_cast<uint32_t>(nbk_low_bits(width));
  }

  // As store_groups, with all loads at once.
  __device__ __forceinline__ void store_runs(const Params &params, int index,
                                             const HeadStarts &starts,
                                             float (&factors)[kOwnTokens]) const {
    const KvOperand &operand = params.kv[index];
    uint64_t scale_runs[kOwnTokens];
    uint64_t zero_runs[kOwnTokens];
    load(operand.scales, starts.scales, operand.groups, scale_runs);
    load(operand.zero_points, starts.zero_points, operand.groups, zero_runs);
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i) {
      float scales[kRunGroups];
      int top = 0;
#pragma unroll
      for (int group = 0; group < kRunGroups; ++group) {
        const uint32_t bits =
            element_of(operand.scales, scale_runs[i], min(group, operand.groups - 1));
        scales[group] = value_of(operand.scales, bits);
        top = max(top, exponent_of(scales[group]));
      }
      top = factor_exponent(operand, top);
      factors[i] = power_of_two(top);
#pragma unroll
      for (int group = 0; group < kRunGroups; ++group) {
        if (group >= operand.groups || !has_room(params, i)) continue;
        shared<uint32_t>(quant_params_at(params, index) + group * params.quant_params_step +
                         own(i)) =
            quant_params_of(operand, element_of(operand.zero_points, zero_runs[i], group),
                            scales[group] * power_of_two(254 - top));
      }
    }
  }

  // Of a token's factor, from that of its largest scale. Widened integers are small, so their
  // relative scales go up to 2^8, which keeps a lesser group's values out of f16's subnormals.
  __device__ __forceinline__ static int factor_exponent(const KvOperand &operand, int largest) {
    return min(max(largest + (is_integer(operand.codec) ? -7 : 1), 1), 253);
  }

  __device__ __forceinline__ void store_groups(const Params &params, int index,
                                               const HeadStarts &starts,
                                               float (&factors)[kOwnTokens]) const {
    const KvOperand &operand = params.kv[index];
    int tops[kOwnTokens] = {};
    uint32_t bits[kOwnTokens];
#pragma unroll 1
    for (int group = 0; group < operand.groups; ++group) {
      load(operand.scales, starts.scales + group * operand.scales.group_step, 1, bits);
#pragma unroll
      for (int i = 0; i < kOwnTokens; ++i) {
        const float scale = value_of(operand.scales, bits[i]);
        tops[i] = max(tops[i], factor_exponent(operand, exponent_of(scale)));
        if (has_room(params, i))
          shared<float>(quant_params_at(params, index) + group * params.quant_params_step +
                        own(i)) = scale;
      }
    }
#pragma unroll 1
    for (int group = 0; group < operand.groups; ++group) {
      load(operand.zero_points, starts.zero_points + group * operand.zero_points.group_step, 1,
           bits);
#pragma unroll
      for (int i = 0; i < kOwnTokens; ++i) {
        if (!has_room(params, i)) continue;
        auto &quant = shared<uint32_t>(quant_params_at(params, index) +
                                       group * params.quant_params_step + own(i));
        quant = quant_params_of(operand, bits[i],
                                nbk_f32_from_bits(quant) * power_of_two(254 - tops[i]));
      }
    }
#pragma unroll
    for (int i = 0; i < kOwnTokens; ++i) factors[i] = power_of_two(tops[i]);
  }

  uint32_t at_;
  Slot slots_[kOwnTokens];
  LoneGroup lone_[2];
};

}  // namespace nbk::attention::decode

#endif  // CPP_KERNELS_ATTENTION_DECODE_SCALES_CUH
