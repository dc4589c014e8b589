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
struct RowQuantParams {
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
  static constexpr int kChunks = NBK_TILE_K / NBK_TILE;  // That share a scale.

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

  // The parts of that, as GroupQuantParams gives them.
  __device__ __forceinline__ void read_zeros(uint32_t packed_tile, int,
                                             uint32_t (&zeros)[2]) const {
    const RowQuantParams quant = read(packed_tile);
    zeros[0] = quant.zeros[0];
    zeros[1] = quant.zeros[1];
  }

  __device__ __forceinline__ void read_scales(uint32_t packed_tile, int,
                                              float2 (&scales)[1]) const {
    scales[0] = read(packed_tile).scales;
  }

 private:
  ZeroReader<kX> zeros_;
  int scales_at_;
  int zeros_at_;
  nbk_dtype dtype_;
};

// For any packed tile, as groups of kGroupChunks chunks (see nbk_scaled_slots). A longer span gives
// its quant params to several groups.
template <nbk_dtype kX, bool kHasZeros, int kGroupChunks>
class GroupQuantParams {
 public:
  static constexpr bool kIsFine = true;
  static constexpr int kChunks = kGroupChunks;
  static constexpr int kGroups = NBK_TILE_K / NBK_TILE / kChunks;

  __device__ __forceinline__ explicit GroupQuantParams(const nbk_weight_layout &layout)
      : layout_(layout), zeros_(layout), own_(quant_param_index(lane_index() / 4, 0)) {}

  __device__ __forceinline__ void read_zeros(uint32_t packed_tile, int group,
                                             uint32_t (&zeros)[2]) const {
    const uint32_t bytes =
        kHasZeros ? shared<uint16_t>(packed_tile + zeros_.section(layout_) + index(group)) : 0;
    for (int i = 0; i < 2; ++i) zeros[i] = kHasZeros ? zeros_(bytes, i) : 0;
  }

  // Of several groups at once, which then share the branch on the format.
  template <int kCount>
  __device__ __forceinline__ void read_scales(uint32_t packed_tile, int first,
                                              float2 (&scales)[kCount]) const {
    decode(packed_tile, layout_.scales, first, scales);
  }

  // The offset correction, which multiplies a group's sum of x: offset - zero point * scale.
  template <int kCount>
  __device__ __forceinline__ void read_corrections(uint32_t packed_tile, int first,
                                                   float2 (&corrections)[kCount]) const {
    for (float2 &pair : corrections) pair = {};
    if (layout_.offsets.dtype) decode(packed_tile, layout_.offsets, first, corrections);
    if (layout_.zero_points.dtype != NBK_F32) return;
    float2 scales[kCount];
    float2 zero_points[kCount];
    read_scales(packed_tile, first, scales);
    decode_as<NBK_F32>(packed_tile + layout_.zero_points.at, first, zero_points);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      corrections[i] = {fmaf(-zero_points[i].x, scales[i].x, corrections[i].x),
                        fmaf(-zero_points[i].y, scales[i].y, corrections[i].y)};
    }
  }

 private:
  __device__ __forceinline__ int index(int group) const {
    return own_ +
           (kChunks == 1 ? group : group * kChunks * NBK_TILE >> layout_.span_shift) * NBK_TILE;
  }

  template <nbk_dtype kFormat, int kCount>
  __device__ __forceinline__ void decode_as(uint32_t section, int first,
                                            float2 (&pairs)[kCount]) const {
    constexpr int kBits = nbk_dtype_bits(kFormat);
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      Packet<kBits, 2> packet;
      packet.load(&shared<uint8_t>(section + index(first + i) * (kBits / 8)));
      float values[2];
      nbk_unpack(kFormat, values, packet.words, 2);
      pairs[i] = {values[0], values[1]};
    }
  }

  template <int kCount>
  __device__ __forceinline__ void decode(uint32_t packed_tile, nbk_section section, int first,
                                         float2 (&pairs)[kCount]) const {
    const uint32_t at = packed_tile + section.at;
    if (section.dtype == NBK_BF16) return decode_as<NBK_BF16>(at, first, pairs);
    if (section.dtype == NBK_F16) return decode_as<NBK_F16>(at, first, pairs);
    if (section.dtype == NBK_F32) return decode_as<NBK_F32>(at, first, pairs);
    if (section.dtype == NBK_F8_E4M3) return decode_as<NBK_F8_E4M3>(at, first, pairs);
    decode_as<NBK_F8_E8M0>(at, first, pairs);
  }

  const nbk_weight_layout &layout_;
  ZeroReader<kX> zeros_;
  int own_;
};

// For weights that reach the tensor cores at their full size.
struct NoQuantParams {
  static constexpr bool kIsFine = false;
  static constexpr int kChunks = NBK_TILE_K / NBK_TILE;

  __device__ __forceinline__ explicit NoQuantParams(const nbk_weight_layout &) {}
  __device__ __forceinline__ static RowQuantParams read(uint32_t) { return {{1, 1}}; }
  __device__ __forceinline__ static void read_zeros(uint32_t, int, uint32_t (&)[2]) {}
  __device__ __forceinline__ static void read_scales(uint32_t, int, float2 (&scales)[1]) {
    scales[0] = {1, 1};
  }
};

template <class T>
struct Type {
  using type = T;
};

// Calls `use` with the Type of the reader that a codec's layout needs.
template <nbk_dtype kX, nbk_codec kCodec, class Use>
__device__ __forceinline__ void with_quant_params(const nbk_weight_layout &layout, Use use) {
  constexpr bool kIsInteger = nbk_is_integer(kCodec);
  const int slots = nbk_scaled_slots(&layout);
  if (slots == NBK_TILE) return use(Type<GroupQuantParams<kX, kIsInteger, 1>>());
  if (slots < NBK_TILE_K) return use(Type<GroupQuantParams<kX, kIsInteger, 2>>());
  if (kCodec == NBK_CODEC_INT4 && !layout.zero_points.dtype)
    return use(Type<TileQuantParams<kX, false>>());
  use(Type<TileQuantParams<kX, kIsInteger>>());
}

}  // namespace nbk::matmul

#endif  // CPP_KERNELS_MATMUL_QUANT_PARAMS_CUH
