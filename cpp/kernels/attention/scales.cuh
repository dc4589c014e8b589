// Reads a cache's scales and zero points. With scales for each token, a token gets a factor, which
// multiplies its scores (K) or its probabilities (V) in f32. Each of its groups gets quant params:
// a zero and a scale relative to that factor, both f16. A lone group's relative scale is 1.
#ifndef CPP_KERNELS_ATTENTION_SCALES_CUH
#define CPP_KERNELS_ATTENTION_SCALES_CUH

#include "cpp/kernels/attention/codecs.cuh"
#include "cpp/kernels/attention/softmax.cuh"

namespace nbk::attention {

// A group's scale and zero point as they are stored, so that loading them waits for nothing.
struct StoredGroup {
  uint32_t scale;
  uint32_t zero_point;
};

// An aligned element of 1, 2 or 4 bytes, or 0 for 0 bytes.
__device__ __forceinline__ uint32_t load_aligned(const uint8_t *from, int bytes) {
  if (bytes == 2) return load_global<uint16_t>(from);
  if (bytes == 4) return load_global<uint32_t>(from);
  return bytes ? load_global<uint8_t>(from) : 0;
}

// Where a token's first group is. Both are NULL for a token that is left out.
struct alignas(16) TokenScales {
  const uint8_t *scales;
  const uint8_t *zero_points;

  template <bool kIsNear = false>
  __device__ __forceinline__ static TokenScales of(const KvOperand &operand, Slot slot, int head) {
    if (slot.page < 0) return {};
    return {operand.scales.at<kIsNear>(slot, head), operand.zero_points.at<kIsNear>(slot, head)};
  }

  __device__ __forceinline__ void prefetch(const KvOperand &operand) const {
    if (!scales) return;
    nbk::prefetch(scales);
    if (operand.zero_points.element_bytes) nbk::prefetch(zero_points);
  }

  __device__ __forceinline__ StoredGroup load(const KvOperand &operand, int group) const {
    if (!scales) return {};
    return {load_bits(operand.scales, scales, group),
            load_bits(operand.zero_points, zero_points, group)};
  }

  __device__ __forceinline__ static uint32_t load_bits(const Array &array, const uint8_t *first,
                                                       int group) {
    const uint8_t *from = first + group * array.group_step;
    if (array.is_aligned) return load_aligned(from, array.element_bytes);
    uint32_t bits = 0;
#pragma unroll 1
    for (int byte = 0; byte < array.element_bytes; ++byte)
      bits |= uint32_t{from[byte]} << (byte * 8);
    return bits;
  }
};

// kIsHalf promises f16 or bf16, here and below.
template <bool kIsHalf = false>
__device__ __forceinline__ float value_of(const Array &array, uint32_t bits) {
  float halves[2];
  nbk_decode_pair(nbk_format_of(NBK_F16), bits, halves);
  const float value = array.dtype == NBK_F16 ? halves[0] : nbk_f32_from_bits(bits << 16);
  return !kIsHalf && array.dtype == NBK_F32 ? nbk_f32_from_bits(bits) : value;
}

// The scale that all tokens of a head share, as it is stored,
__device__ __forceinline__ uint32_t head_scale_bits(const KvOperand &operand, int head) {
  if (operand.scaling != Scaling::kHead) return 0;
  return TokenScales::load_bits(operand.scales, operand.scales.at({0, 0}, head), 0);
}

// and its value, which is 1 if they share none.
__device__ __forceinline__ float head_scale(const KvOperand &operand, uint32_t bits) {
  return operand.scaling == Scaling::kHead ? value_of(operand.scales, bits) : 1;
}

// Of a token with several groups, from the exponent of its largest scale. Widened integers are
// small, so their relative scales go up to 2^8, which keeps a lesser group out of f16's subnormals.
__device__ __forceinline__ float grouped_factor(const KvOperand &operand, int largest) {
  return power_of_two(min(max(largest + (is_integer(operand.codec) ? -7 : 1), 1), 253));
}

// A word for QuantParams::of. Where there can be no groups, it has the zero twice instead.
template <bool kIsHalf = false, bool kMayHaveGroups = true>
__device__ __forceinline__ uint32_t quant_params_of(const KvOperand &operand, StoredGroup group,
                                                    float factor) {
  const Array &array = operand.zero_points;
  const uint32_t bits = group.zero_point;
  const int whole = array.dtype == NBK_I8 ? static_cast<int8_t>(bits) : static_cast<int>(bits);
  const float zero = kIsHalf || array.element_bytes > 1 ? value_of<kIsHalf>(array, bits)
                                                        : static_cast<float>(whole);
  const float relative =
      value_of<kIsHalf>(operand.scales, group.scale) * power_of_two(254 - exponent_of(factor));
  const float widened = (zero + operand.bias) * -SmallIntegers<NBK_F16>::kUnit;
  if (!kMayHaveGroups) return pair_of<NBK_F16>(widened);
  return nbk_encode_pair(nbk_format_of(NBK_F16), widened, operand.groups > 1 ? relative : 1.0F,
                         NBK_OVERFLOW_NONFINITE);
}

__device__ __forceinline__ int group_of(const KvOperand &operand, int octet) {
  return min(static_cast<int>((octet * operand.group_reciprocal) >> 16), operand.groups - 1);
}

}  // namespace nbk::attention

#endif  // CPP_KERNELS_ATTENTION_SCALES_CUH
