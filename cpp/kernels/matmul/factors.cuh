// Reads the factors of a record in shared memory, in the form that the lanes use.
#ifndef CPP_KERNELS_MATMUL_FACTORS_CUH
#define CPP_KERNELS_MATMUL_FACTORS_CUH

#include "cpp/kernels/common/codec.cuh"
#include "cpp/kernels/common/pairs.cuh"
#include "cpp/kernels/common/rows.cuh"
#include "cpp/kernels/common/shared.cuh"
#include "cpp/kernels/matmul/geometry.h"
#include "cpp/kernels/weight/record.cuh"

namespace nbk {

// Of a lane's two rows, for one span. The zeros are as SmallIntegers takes them.
struct alignas(16) RowFactors {
  float2 scales;
  uint32_t zeros[2];
};

// Turns bytes of zero points into zeros, with no branch: absent ones are multiplied by nothing.
template <nbk_dtype kX>
class ZeroReader {
 public:
  __device__ __forceinline__ explicit ZeroReader(const nbk_tiling &tiling)
      : base_(kept(SmallIntegers<kX>::zero_of(tiling.code_bias + tiling.least_zero_point))),
        factor_(kept(tiling.zero_points.dtype == NBK_U8 ? SmallIntegers<kX>::kZeroFactor : 0)) {}

  __device__ __forceinline__ static int section(const nbk_tiling &tiling) {
    return tiling.zero_points.dtype == NBK_U8 ? tiling.zero_points.at : tiling.scales.at;
  }

  __device__ __forceinline__ uint32_t operator()(uint32_t bytes, int which) const {
    return multiply_add_pairs<kX>(__byte_perm(bytes, 0, 0x4040 + which * 0x101), factor_, base_);
  }

 private:
  uint32_t base_;
  uint32_t factor_;
};

// For records with one span, whose scales are f32, f16 or bf16. This is on the path of the fastest
// formats, so it has no branch either.
template <nbk_dtype kX, bool kHasZeros>
class CoarseFactors {
 public:
  __device__ __forceinline__ explicit CoarseFactors(const nbk_tiling &tiling) : zeros_(tiling) {
    const bool is_wide = tiling.scales.dtype == NBK_F32;
    const int first = factor_index(lane_index() / 4, 0);
    scales_at_ = kept(tiling.scales.at + first * (is_wide ? 4 : 2));
    zeros_at_ = kept(zeros_.section(tiling) + first);
    dtype_ = kept(tiling.scales.dtype);
  }

  __device__ __forceinline__ RowFactors read(uint32_t record) const {
    const uint32_t word = shared<uint32_t>(record + scales_at_);
    const uint32_t next = shared<uint32_t>(record + scales_at_ + (dtype_ == NBK_F32 ? 4 : 0));
    float halves[2];
    nbk_unpack(NBK_F16, halves, &word, 2);
    const bool is_wide = dtype_ == NBK_F32;
    const float low = nbk_f32_from_bits(__byte_perm(word, 0, is_wide ? 0x3210 : 0x1044));
    const float high = nbk_f32_from_bits(next & (is_wide ? ~0U : 0xFFFF0000U));
    RowFactors factors = {{dtype_ == NBK_F16 ? halves[0] : low, dtype_ == NBK_F16 ? halves[1] : high}};
    if constexpr (kHasZeros) {
      const uint32_t bytes = shared<uint16_t>(record + zeros_at_);
      factors.zeros[0] = zeros_(bytes, 0);
      factors.zeros[1] = zeros_(bytes, 1);
    }
    return factors;
  }

 private:
  ZeroReader<kX> zeros_;
  int scales_at_;
  int zeros_at_;
  nbk_dtype dtype_;
};

// For any record. The lanes share the decoding, four rows of one chunk each, and leave the factors
// of every chunk in a scratch area, whose layout is the same for all formats and spans.
template <nbk_dtype kX, bool kHasZeros>
class FineFactors {
 public:
  __device__ __forceinline__ explicit FineFactors(const nbk_tiling &tiling)
      : zeros_(tiling),
        first_(kept((lane_index() / 4 * NBK_TILE >> tiling.span_shift) * NBK_TILE +
                    lane_index() % 4 * 4)) {}

  __device__ __forceinline__ void widen(const nbk_tiling &tiling, uint32_t record,
                                        uint32_t scratch) const {
    float scales[4];
    decode(record, tiling.scales, scales);
    if constexpr (kHasZeros) {
      const uint32_t bytes = shared<uint32_t>(record + zeros_.section(tiling) + first_);
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        shared<RowFactors>(scratch + lane_index() * 32 + i * 8) = {
            {scales[i], scales[i + 1]}, {zeros_(bytes, i), zeros_(bytes, i + 1)}};
      }
    } else {
      shared<float4>(scratch + lane_index() * 16) = {scales[0], scales[1], scales[2], scales[3]};
    }
  }

  __device__ __forceinline__ static RowFactors read(uint32_t scratch, int chunk) {
    if constexpr (kHasZeros) return shared<RowFactors>(scratch + (chunk * 8 + lane_index() / 4) * 16);
    return {read_pair(scratch, chunk)};
  }

  // What multiplies each chunk's sum of x: offset - zero point * scale. For read_pair.
  __device__ __forceinline__ void widen_terms(const nbk_tiling &tiling, uint32_t record,
                                              uint32_t scratch) const {
    float terms[4] = {};
    if (tiling.offsets.dtype) decode(record, tiling.offsets, terms);
    if (tiling.zero_points.dtype == NBK_F32) {
      float scales[4];
      float zero_points[4];
      decode(record, tiling.scales, scales);
      decode_as<NBK_F32>(record + tiling.zero_points.at, zero_points);
#pragma unroll
      for (int i = 0; i < 4; ++i) terms[i] = fmaf(-zero_points[i], scales[i], terms[i]);
    }
    shared<float4>(scratch + lane_index() * 16) = {terms[0], terms[1], terms[2], terms[3]};
  }

  __device__ __forceinline__ static float2 read_pair(uint32_t scratch, int chunk) {
    return shared<float2>(scratch + (chunk * 8 + lane_index() / 4) * 8);
  }

 private:
  template <nbk_dtype kFormat>
  __device__ __forceinline__ void decode_as(uint32_t section, float (&values)[4]) const {
    constexpr int kBits = nbk_dtype_bits(kFormat);
    Packet<kBits, 4> packet;
    packet.load(&shared<uint8_t>(section + first_ * (kBits / 8)));
    nbk_unpack(kFormat, values, packet.words, 4);
  }

  __device__ __forceinline__ void decode(uint32_t record, nbk_section section,
                                         float (&values)[4]) const {
    const auto read = [&](auto id) { decode_as<id.value>(record + section.at, values); };
    if (section.dtype == NBK_F8_E4M3) return read(Constant<NBK_F8_E4M3>{});
    if (section.dtype == NBK_F8_E8M0) return read(Constant<NBK_F8_E8M0>{});
    with_float_format(section.dtype, read);
  }

  ZeroReader<kX> zeros_;
  int first_;
};

}  // namespace nbk

#endif  // CPP_KERNELS_MATMUL_FACTORS_CUH
