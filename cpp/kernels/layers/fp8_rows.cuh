// The steps of fp8_rows.h on a GPU. A thread has pieces of 8 values, already rounded to 16 bits,
// and 16 neighbouring lanes hold a group.
#ifndef CPP_KERNELS_LAYERS_FP8_ROWS_CUH
#define CPP_KERNELS_LAYERS_FP8_ROWS_CUH

#include "cpp/kernels/common/device/rms.cuh"
#include "cpp/kernels/common/device/scaling.cuh"
#include "cpp/kernels/layers/fp8_rows.h"

namespace nbk::fp8_rows {

constexpr int kGroupLanes = NBK_FP8_GROUP / kPiece;

using Halves = Packet<16, kPiece>;
using Codes = Packet<8, kPiece>;

template <nbk_dtype kHalf>
__device__ __forceinline__ Halves pack(const Piece &values) {
  Halves halves;
  nbk_pack(kHalf, halves.words, values.of, kPiece, NBK_OVERFLOW_NONFINITE);
  return halves;
}

template <nbk_dtype kHalf>
__device__ __forceinline__ Piece unpack(const Halves &halves) {
  Piece values;
  nbk_unpack(kHalf, values.of, halves.words, kPiece);
  return values;
}

// The same for a format that is known at run time. Values from `count` on become zeros.
__device__ __forceinline__ Halves pack(nbk_dtype half, Piece values, int64_t count) {
#pragma unroll
  for (int i = 0; i < kPiece; ++i) values.of[i] = i < count ? values.of[i] : 0.0F;
  return half == NBK_BF16 ? pack<NBK_BF16>(values) : pack<NBK_F16>(values);
}

__device__ __forceinline__ Piece unpack(nbk_dtype half, const Halves &halves) {
  return half == NBK_BF16 ? unpack<NBK_BF16>(halves) : unpack<NBK_F16>(halves);
}

__device__ __forceinline__ float amax_of(nbk_dtype half, const Halves &halves) {
  const Halves one[] = {halves};
  return half == NBK_BF16 ? own_amax<NBK_BF16>(one) : own_amax<NBK_F16>(one);
}

// Over a power of two of neighbouring lanes. The whole warp calls this.
__device__ __forceinline__ float team_amax(float amax, int lanes) {
#pragma unroll
  for (int apart = kWarp / 2; apart > 0; apart /= 2) {
    if (apart < lanes) amax = nbk_higher(amax, __shfl_xor_sync(~0U, amax, apart));
  }
  return amax;
}

// The whole block calls this, once. The bits of a magnitude order as it does, with NaN on top.
__device__ __forceinline__ float block_amax(float amax) {
  __shared__ uint32_t of_warps[kWarp];
  const uint32_t bits = __reduce_max_sync(~0U, nbk_f32_bits(amax) & INT32_MAX);
  if (lane_index() == 0) of_warps[threadIdx.x / kWarp] = bits;
  __syncthreads();
  const bool has_warp = lane_index() < static_cast<int>(blockDim.x / kWarp);
  return nbk_f32_from_bits(__reduce_max_sync(~0U, has_warp ? of_warps[lane_index()] : 0));
}

// Out of line, as in rows.cuh.
static __device__ __noinline__ Piece divide_slowly(Piece values, float scale) {
#pragma unroll
  for (float &value : values.of) value = nbk_fp8_level(value, scale);
  return values;
}

struct Scale {
  float amax;
  float value;
  float reciprocal;

  __device__ __forceinline__ explicit Scale(float of)
      : amax(of), value(nbk_fp8_scale(of)), reciprocal(1 / value) {}

  __device__ __forceinline__ Codes encode(Piece values) const {
    if (__builtin_expect(can_divide_quickly(value, amax), 1)) {
#pragma unroll
      for (float &level : values.of) level = divide(level, value, reciprocal);
    } else {
      values = divide_slowly(values, value);
    }
    Codes codes;
    nbk_pack(NBK_F8_E4M3, codes.words, values.of, kPiece, NBK_OVERFLOW_SATURATE);
    return codes;
  }
};

// Writes the piece at `column` for any strides, and the scale with the first piece that it covers.
__device__ __forceinline__ void write_piece(const nbk_fp8_row &out, int64_t column,
                                            const Halves &halves, const Scale &scale) {
  if (column >= out.columns) return;
  const Codes codes = scale.encode(unpack(out.rounding, halves));
  uint8_t *to = nbk_address_in(&out.codes, out.row, column);
  if (out.codes.has_packets && column + kPiece <= out.columns) {
    codes.store(to);
  } else {
#pragma unroll
    for (int i = 0; i < kPiece; ++i) {
      if (column + i < out.columns)
        to[i * out.codes.column_bytes] = static_cast<uint8_t>(codes.get(i));
    }
  }
  if ((out.has_groups ? column % NBK_FP8_GROUP : column) != 0) return;
  write_element(nbk_address_in(&out.scales, out.row, column / NBK_FP8_GROUP), 0, 32,
                nbk_f32_bits(scale.value));
}

}  // namespace nbk::fp8_rows

#endif  // CPP_KERNELS_LAYERS_FP8_ROWS_CUH
