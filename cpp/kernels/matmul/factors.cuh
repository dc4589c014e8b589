// Reads the factors of a record in shared memory, in the form that the lanes use.
#ifndef CPP_KERNELS_MATMUL_FACTORS_CUH
#define CPP_KERNELS_MATMUL_FACTORS_CUH

#include "cpp/kernels/common/packet.cuh"
#include "cpp/kernels/common/pairs.cuh"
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

  __device__ __forceinline__ uint32_t none() const { return base_; }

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
  static constexpr bool kIsFine = false;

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
    RowFactors factors = {
        {dtype_ == NBK_F16 ? halves[0] : low, dtype_ == NBK_F16 ? halves[1] : high},
        {zeros_.none(), zeros_.none()}};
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

// For any record. The lanes share the decoding, and leave the factors of every chunk in a scratch
// area, whose layout is the same for all formats and spans. Entry 8 * chunk + g is for rows g and
// g + 8, and a lane makes two entries, 32 apart.
template <nbk_dtype kX, bool kHasZeros>
class FineFactors {
 public:
  static constexpr bool kIsFine = true;
  static constexpr int kScratch = nbk_scratch_bytes(kHasZeros);

  __device__ __forceinline__ explicit FineFactors(const nbk_tiling &tiling)
      : zeros_(tiling),
        scales_{kept(tiling.scales.dtype), kept(tiling.scales.at)},
        zeros_at_(kept(zeros_.section(tiling))),
        has_terms_(kept(int{nbk_has_terms(&tiling)})) {
    for (int i = 0; i < 2; ++i) {
      const int entry = lane_index() + i * kWarp;
      first_[i] = kept(factor_index(entry % 8, entry / 8 * NBK_TILE >> tiling.span_shift));
    }
  }

  __device__ __forceinline__ bool has_terms() const { return has_terms_; }

  template <int kTiles>
  __device__ __forceinline__ void widen(const uint32_t (&records)[kTiles], uint32_t scratch) const {
    float scales[kTiles * 2][2];
    decode(records, scales_, scales);
#pragma unroll
    for (int n = 0; n < kTiles * 2; ++n) {
      const float2 pair = {scales[n][0], scales[n][1]};
      if constexpr (kHasZeros) {
        const uint32_t bytes = shared<uint16_t>(records[n / 2] + zeros_at_ + first_[n % 2]);
        entry<RowFactors>(scratch, n) = {pair, {zeros_(bytes, 0), zeros_(bytes, 1)}};
      } else {
        entry<float2>(scratch, n) = pair;
      }
    }
  }

  __device__ __forceinline__ static RowFactors read(uint32_t scratch, int chunk) {
    if constexpr (kHasZeros)
      return shared<RowFactors>(scratch + (chunk * 8 + lane_index() / 4) * 16);
    return {read_pair(scratch, chunk)};
  }

  // What multiplies each chunk's sum of x: offset - zero point * scale. For read_pair.
  template <int kTiles>
  __device__ __forceinline__ void widen_terms(const nbk_tiling &tiling,
                                              const uint32_t (&records)[kTiles],
                                              uint32_t scratch) const {
    float terms[kTiles * 2][2] = {};
    if (tiling.offsets.dtype) decode(records, tiling.offsets, terms);
    if (tiling.zero_points.dtype == NBK_F32) {
      float scales[kTiles * 2][2];
      float zero_points[kTiles * 2][2];
      decode(records, scales_, scales);
      decode_as<NBK_F32>(records, tiling.zero_points.at, zero_points);
#pragma unroll
      for (int n = 0; n < kTiles * 4; ++n)
        terms[n / 2][n % 2] =
            fmaf(-zero_points[n / 2][n % 2], scales[n / 2][n % 2], terms[n / 2][n % 2]);
    }
#pragma unroll
    for (int n = 0; n < kTiles * 2; ++n) entry<float2>(scratch, n) = {terms[n][0], terms[n][1]};
  }

  __device__ __forceinline__ static float2 read_pair(uint32_t scratch, int chunk) {
    return shared<float2>(scratch + (chunk * 8 + lane_index() / 4) * 8);
  }

 private:
  // The lane's entry n % 2 for tile n / 2.
  template <class Entry>
  __device__ __forceinline__ static Entry &entry(uint32_t scratch, int n) {
    return shared<Entry>(scratch + n / 2 * kScratch +
                         (lane_index() + n % 2 * kWarp) * sizeof(Entry));
  }

  template <nbk_dtype kFormat, int kTiles>
  __device__ __forceinline__ void decode_as(const uint32_t (&records)[kTiles], int at,
                                            float (&values)[kTiles * 2][2]) const {
    constexpr int kBits = nbk_dtype_bits(kFormat);
#pragma unroll
    for (int n = 0; n < kTiles * 2; ++n) {
      Packet<kBits, 2> packet;
      packet.load(&shared<uint8_t>(records[n / 2] + at + first_[n % 2] * (kBits / 8)));
      nbk_unpack(kFormat, values[n], packet.words, 2);
    }
  }

  template <int kTiles>
  __device__ __forceinline__ void decode(const uint32_t (&records)[kTiles], nbk_section section,
                                         float (&values)[kTiles * 2][2]) const {
    if (section.dtype == NBK_BF16) return decode_as<NBK_BF16>(records, section.at, values);
    if (section.dtype == NBK_F16) return decode_as<NBK_F16>(records, section.at, values);
    if (section.dtype == NBK_F32) return decode_as<NBK_F32>(records, section.at, values);
    if (section.dtype == NBK_F8_E4M3) return decode_as<NBK_F8_E4M3>(records, section.at, values);
    decode_as<NBK_F8_E8M0>(records, section.at, values);
  }

  ZeroReader<kX> zeros_;
  nbk_section scales_;
  int zeros_at_;
  int has_terms_;
  int first_[2];
};

}  // namespace nbk

#endif  // CPP_KERNELS_MATMUL_FACTORS_CUH
