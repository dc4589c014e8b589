// Dequantizes packed tiles.
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/device/codec.cuh"
#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/common/device/rows.cuh"
#include "cpp/kernels/common/weight/read.cuh"
#include "cpp/kernels/convert/unpack/plan.h"

namespace nbk {
namespace {

constexpr int kThreads = 256;
constexpr int kPacket = 8;

struct Params {
  nbk_unpack_plan plan;
  nbk_format codes;
  nbk_format out;
  Divisor k_tiles;  // That the columns fill, which a map makes other than the layout's.
};

// Eight codes of 4 or 8 bits, from a slot that is a multiple of 8.
__device__ __forceinline__ void read_codes(const nbk_weight_layout &layout,
                                           const uint8_t *packed_tile, int row, int slot,
                                           float (&values)[kPacket]) {
  if (nbk_codec_bits(layout.codec) == 8) {
    Packet<8, kPacket> codes;
    codes.load(packed_tile + byte_offset(row, slot));
    return decode(layout.codes, codes, values);
  }
  const auto *words =
      reinterpret_cast<const uint32_t *>(packed_tile + nibble_word_offset(row, slot));
  const int shift = nibble_shift(layout.codec, row, 0);
  const uint32_t low = words[0] >> shift;
  const uint32_t high = words[4] >> shift;
  const auto paired = [&](uint32_t word) {
    return layout.codec == NBK_CODEC_INT4 ? (word & 0x0F0F) | (word >> 12 & 0xF0F0)
                                          : __byte_perm(word, 0, 0x4420);
  };
  Packet<4, kPacket> codes;
  codes.words[0] = (paired(low) | paired(high) << 16) ^ layout.code_bias * 0x11111111U;
  decode(layout.codes, codes, values);
}

// Each kernel has a block for 16 rows by one K tile, and a thread for 8 of them in a row.
struct Place {
  int row;  // In the tile.
  int32_t tile;
  int32_t column;

  __device__ explicit Place(const Params &params) : row(static_cast<int>(threadIdx.x / NBK_TILE)) {
    uint32_t block = blockIdx.x;
    const uint32_t k_tile = params.k_tiles.split(block);
    tile = static_cast<int32_t>(block);
    column = static_cast<int32_t>(k_tile * NBK_TILE_K + threadIdx.x % NBK_TILE * kPacket);
  }
};

// No map, codes that fill their 4 or 8 bits, and an output of f32, f16 or bf16.
__global__ void __launch_bounds__(kThreads) unpack_packets(const __grid_constant__ Params params) {
  const nbk_unpack_plan &plan = params.plan;
  const nbk_quantized_layout &quantized = plan.in.quantized;
  allow_next_kernel();
  const Place place(params);
  const uint8_t *packed_tile = find_packed_tile(plan.in, plan.layout, place.tile, place.column);
  wait_for_earlier_kernels();
  const int32_t row = place.tile * NBK_TILE + place.row;
  if (row >= quantized.rows) return;
  Floats<kPacket> out = {};
  float (&values)[kPacket] = out.of;
  read_codes(plan.layout, packed_tile, place.row, place.column % NBK_TILE_K, values);
  const nbk_group group =
      read_group(plan.in, plan.layout, packed_tile, place.row, place.column % NBK_TILE_K);
  if (!nbk_has_plain_codes(&quantized)) {
#pragma unroll
    for (float &value : values) value = nbk_level_of(&quantized, value);
  }
#pragma unroll
  for (float &value : values) value = nbk_value_of(group, value);
  const int count = static_cast<int32_t>(quantized.axes[0].extent) - place.column;
  uint8_t *address = nbk_address_in(&plan.out, row, place.column);
  if (plan.overflow == NBK_OVERFLOW_SATURATE) {
    write_floats(plan.out, address, count, out, NBK_OVERFLOW_SATURATE);
  } else {
    write_floats(plan.out, address, count, out, NBK_OVERFLOW_NONFINITE);
  }
}

// Anything. Here a thread's columns are 16 apart, so that a warp's stores are neighbours.
__global__ void __launch_bounds__(kThreads) unpack_elements(const __grid_constant__ Params params) {
  const nbk_unpack_plan &plan = params.plan;
  const nbk_quantized_layout &quantized = plan.in.quantized;
  allow_next_kernel();
  const Place place(params);
  wait_for_earlier_kernels();
  const int32_t row = place.tile * NBK_TILE + place.row;
  const int32_t first = place.column / NBK_TILE_K * NBK_TILE_K;
  const int64_t end =
      row < quantized.rows ? nbk_min(quantized.axes[0].extent, first + NBK_TILE_K) : 0;
#pragma unroll 1
  for (int32_t column = first + place.column % NBK_TILE_K / kPacket; column < end;
       column += NBK_TILE) {
    const float value =
        read_value(plan.in, plan.layout, params.codes, place.tile, place.row, column);
    write_element(nbk_address_in(&plan.out, row, column), 0, params.out.bits,
                  nbk_convert(params.out, nbk_format_of(NBK_F32), nbk_f32_bits(value),
                              plan.overflow, NBK_ROUND_NEAREST_EVEN));
  }
}

constexpr Kernel<Params> kPacketKernel = unpack_packets;
constexpr Kernel<Params> kElementKernel = unpack_elements;

}  // namespace
}  // namespace nbk

nbk_status nbk_unpack_cuda(const nbk_unpack_plan *plan, const nbk_launch_context *context) {
  using namespace nbk;
  const nbk_quantized_layout &quantized = plan->in.quantized;
  const nbk_dtype out = plan->out.dtype;
  const int64_t k_tiles = nbk_div_ceil(quantized.axes[0].extent, int{NBK_TILE_K});
  const Params params = {*plan, nbk_format_of(plan->layout.codes), nbk_format_of(out),
                         Divisor(k_tiles)};
  const bool has_packets = !plan->in.slot_of_column && params.codes.bits <= 8 &&
                           params.codes.bits == nbk_codec_bits(plan->layout.codec) &&
                           (out == NBK_F32 || out == NBK_F16 || out == NBK_BF16);
  return launch(*context, has_packets ? kPacketKernel : kElementKernel,
                plan->layout.tiles * k_tiles, kThreads, params);
}

nbk_status nbk_unpack_cuda_load(nbk_queue queue) {
  NBK_TRY(nbk::preload(queue, nbk::kPacketKernel));
  return nbk::preload(queue, nbk::kElementKernel);
}
