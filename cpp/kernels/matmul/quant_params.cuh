// Reads the scales, zero points and offsets of a packed tile in shared memory, as the lanes use
// them.
#ifndef CPP_KERNELS_MATMUL_QUANT_PARAMS_CUH
#define CPP_KERNELS_MATMUL_QUANT_PARAMS_CUH

#include "cpp/kernels/common/device/packet.cuh"
#include "cpp/kernels/common/device/pairs.cuh"
#include "cpp/kernels/common/device/shared.cuh"
#include "cpp/kernels/common/weight/packed_tile.cuh"
#include "cpp/kernels/matmul/shared_storage.h"

namespace nbk::matmul {

// Of a lane's two rows, for one span. The zeros are as SmallIntegers takes them.
struct alignas(16) RowQuantParams {
  float2 scales;
  uint32_t zeros[2];
};

// Turns bytes of zero points into zeros, with no branch: absent ones are multiplied by nothing.
template <nbk_dtype kX>
class ZeroReader {
 public:
  __device__ __forceinline__ explicit ZeroReader(const nbk_weight_layout &layout)
      : base_(pin_register(SmallIntegers<kX>::zero_of(layout.code_bias + layout.least_zero_point))),
        factor_(pin_register(layout.zero_points.dtype == NBK_U8 ? SmallIntegers<kX>::kZeroFactor
                                                                : 0)) {}

  __device__ __forceinline__ static int section(const nbk_weight_layout &layout) {
    return layout.zero_points.dtype == NBK_U8 ? layout.zero_points.at : layout.scales.at;
  }

  __device__ __forceinline__ uint32_t none() const { return base_; }

  __device__ __forceinline__ uint32_t operator()(uint32_t bytes, int which) const {
    return multiply_add_pairs<kX>(__byte_perm(bytes, 0, 0x4040 + which * 0x101), factor_, base_);
  }

 private:
  uint32_t base_;
  uint32_t factor_;
};

// For packed tiles with one span, whose scales are f32, f16 or bf16. This is on the path of the
// fastest formats, so it has no branch either.
template <nbk_dtype kX, bool kHasZeros>
class TileQuantParams {
 public:
  static constexpr bool kIsFine = false;

  __device__ __forceinline__ explicit TileQuantParams(const nbk_weight_layout &layout)
      : zeros_(layout) {
    const bool is_wide = layout.scales.dtype == NBK_F32;
    const int first = quant_param_index(lane_index() / 4, 0);
    scales_at_ = pin_register(layout.scales.at + first * (is_wide ? 4 : 2));
    zeros_at_ = pin_register(zeros_.section(layout) + first);
    dtype_ = pin_register(layout.scales.dtype);
  }

  __device__ __forceinline__ RowQuantParams read(uint32_t packed_tile) const {
    const uint32_t word = shared<uint32_t>(packed_tile + scales_at_);
    const uint32_t next = shared<uint32_t>(packed_tile + scales_at_ + (dtype_ == NBK_F32 ? 4 : 0));
    float halves[2];
    nbk_unpack(NBK_F16, halves, &word, 2);
    const bool is_wide = dtype_ == NBK_F32;
    const float low = nbk_f32_from_bits(__byte_perm(word, 0, is_wide ? 0x3210 : 0x1044));
    const float high = nbk_f32_from_bits(next & (is_wide ? ~0U : 0xFFFF0000U));
    RowQuantParams quant = {
        {dtype_ == NBK_F16 ? halves[0] : low, dtype_ == NBK_F16 ? halves[1] : high},
        {zeros_.none(), zeros_.none()}};
    if constexpr (kHasZeros) {
      const uint32_t bytes = shared<uint16_t>(packed_tile + zeros_at_);
      quant.zeros[0] = zeros_(bytes, 0);
      quant.zeros[1] = zeros_(bytes, 1);
    }
    return quant;
  }

 private:
  ZeroReader<kX> zeros_;
  int scales_at_;
  int zeros_at_;
  nbk_dtype dtype_;
};

// For any packed tile. The lanes share the decoding, and leave the quant params of every chunk in a
// scratch area, whose layout is the same for all formats and spans. Entry 8 * chunk + g is for rows
// g and g + 8, and a lane makes two entries, 32 apart.
template <nbk_dtype kX, bool kHasZeros>
class GroupQuantParams {
 public:
  static constexpr bool kIsFine = true;
  static constexpr int kScratch = nbk_scratch_bytes(kHasZeros);

  __device__ __forceinline__ explicit GroupQuantParams(const nbk_weight_layout &layout)
      : zeros_(layout),
        scales_{pin_register(layout.scales.dtype), pin_register(layout.scales.at)},
        zeros_at_(pin_register(zeros_.section(layout))),
        needs_correction_(pin_register(int{nbk_needs_offset_correction(&layout)})) {
    for (int i = 0; i < 2; ++i) {
      const int entry = lane_index() + i * kWarp;
      first_[i] =
          pin_register(quant_param_index(entry % 8, entry / 8 * NBK_TILE >> layout.span_shift));
    }
  }

  __device__ __forceinline__ bool needs_correction() const { return needs_correction_; }

  template <int kTiles>
  __device__ __forceinline__ void widen(const uint32_t (&packed_tiles)[kTiles],
                                        uint32_t scratch) const {
    float scales[kTiles * 2][2];
    decode(packed_tiles, scales_, scales);
#pragma unroll
    for (int n = 0; n < kTiles * 2; ++n) {
      const float2 pair = {scales[n][0], scales[n][1]};
      if constexpr (kHasZeros) {
        const uint32_t bytes = shared<uint16_t>(packed_tiles[n / 2] + zeros_at_ + first_[n % 2]);
        entry<RowQuantParams>(scratch, n) = {pair, {zeros_(bytes, 0), zeros_(bytes, 1)}};
      } else {
        entry<float2>(scratch, n) = pair;
      }
    }
  }

  __device__ __forceinline__ static RowQuantParams read(uint32_t scratch, int chunk) {
    if constexpr (kHasZeros)
      return shared<RowQuantParams>(scratch + (chunk * 8 + lane_index() / 4) * 16);
    return {read_pair(scratch, chunk)};
  }

  // The offset correction, which multiplies each chunk's sum of x: offset - zero point * scale. For
  // read_pair.
  template <int kTiles>
  __device__ __forceinline__ void widen_corrections(const nbk_weight_layout &layout,
                                                    const uint32_t (&packed_tiles)[kTiles],
                                                    uint32_t scratch) const {
    float corrections[kTiles * 2][2] = {};
    if (layout.offsets.dtype) decode(packed_tiles, layout.offsets, corrections);
    if (layout.zero_points.dtype == NBK_F32) {
      float scales[kTiles * 2][2];
      float zero_points[kTiles * 2][2];
      decode(packed_tiles, scales_, scales);
      decode_as<NBK_F32>(packed_tiles, layout.zero_points.at, zero_points);
#pragma unroll
      for (int n = 0; n < kTiles * 4; ++n)
        corrections[n / 2][n % 2] =
            fmaf(-zero_points[n / 2][n % 2], scales[n / 2][n % 2], corrections[n / 2][n % 2]);
    }
#pragma unroll
    for (int n = 0; n < kTiles * 2; ++n)
      entry<float2>(scratch, n) = {corrections[n][0], corrections[n][1]};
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
  __device__ __forceinline__ void decode_as(const uint32_t (&packed_tiles)[kTiles], int at,
                                            float (&values)[kTiles * 2][2]) const {
    constexpr int kBits = nbk_dtype_bits(kFormat);
#pragma unroll
    for (int n = 0; n < kTiles * 2; ++n) {
      Packet<kBits, 2> packet;
      packet.load(&shared<uint8_t>(packed_tiles[n / 2] + at + first_[n % 2] * (kBits / 8)));
      nbk_unpack(kFormat, values[n], packet.words, 2);
    }
  }

  template <int kTiles>
  __device__ __forceinline__ void decode(const uint32_t (&packed_tiles)[kTiles],
                                         nbk_section section,
                                         float (&values)[kTiles * 2][2]) const {
    if (section.dtype == NBK_BF16) return decode_as<NBK_BF16>(packed_tiles, section.at, values);
    if (section.dtype == NBK_F16) return decode_as<NBK_F16>(packed_tiles, section.at, values);
    if (section.dtype == NBK_F32) return decode_as<NBK_F32>(packed_tiles, section.at, values);
    if (section.dtype == NBK_F8_E4M3)
      return decode_as<NBK_F8_E4M3>(packed_tiles, section.at, values);
    decode_as<NBK_F8_E8M0>(packed_tiles, section.at, values);
  }

  ZeroReader<kX> zeros_;
  nbk_section scales_;
  int zeros_at_;
  int needs_correction_;
  int first_[2];
};

}  // namespace nbk::matmul

#endif  // CPP_KERNELS_MATMUL_QUANT_PARAMS_CUH
