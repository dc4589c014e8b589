// Dequantizes packed tiles.
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/device/codec.cuh"
#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/common/device/rows.cuh"
#include "cpp/kernels/common/device/shared.cuh"
#include "cpp/kernels/common/weight/read.cuh"
#include "cpp/kernels/convert/unpack/plan.h"

namespace nbk {
namespace {

constexpr int kThreads = 256;
constexpr int kPacket = 8;
// What any kernel may have of shared memory.
constexpr int kMostWindow = (48 << 10) / sizeof(float2);
constexpr int kMostWindows = 6;

struct Params {
  nbk_unpack_plan plan;
  nbk_format codes;
  nbk_format out;
  Divisor k_tiles;  // That the columns fill, which a map makes other than the layout's.
  Divisor windows;
  int32_t window;  // The columns that a block sorts.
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

__device__ __forceinline__ void read_values(const nbk_unpack_plan &plan, const uint8_t *packed_tile,
                                            int row, int slot, float (&values)[kPacket]) {
  const nbk_quantized_layout &quantized = plan.in.quantized;
  read_codes(plan.layout, packed_tile, row, slot, values);
  const nbk_group group = read_group(plan.in, plan.layout, packed_tile, row, slot);
  if (!nbk_has_plain_codes(&quantized)) {
#pragma unroll
    for (float &value : values) value = nbk_level_of(&quantized, value);
  }
#pragma unroll
  for (float &value : values) value = nbk_value_of(group, value);
}

template <int kCount>
__device__ __forceinline__ void write_values(const nbk_unpack_plan &plan, int32_t row,
                                             int32_t column, int count,
                                             const Floats<kCount> &values) {
  uint8_t *address = nbk_address_in(&plan.out, row, column);
  if (plan.overflow == NBK_OVERFLOW_SATURATE) {
    write_floats(plan.out, address, count, values, NBK_OVERFLOW_SATURATE);
  } else {
    write_floats(plan.out, address, count, values, NBK_OVERFLOW_NONFINITE);
  }
}

// All but unpack_mapped have a block for 16 rows by one K tile, and a thread for 8 of them in a
// row.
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
  read_values(plan, packed_tile, place.row, place.column % NBK_TILE_K, out.of);
  write_values(plan, row, place.column,
               static_cast<int32_t>(quantized.axes[0].extent) - place.column, out);
}

// A map scatters neighbouring slots over the row, so a block takes two whole rows, g and g + 8,
// which share their codes' words. It reads them in the order of the slots, and sorts a window of
// their columns in shared memory. The same formats as above.
__global__ void __launch_bounds__(kThreads) unpack_mapped(const __grid_constant__ Params params) {
  const nbk_unpack_plan &plan = params.plan;
  const nbk_quantized_layout &quantized = plan.in.quantized;
  allow_next_kernel();
  uint32_t block = blockIdx.x;
  const auto first = static_cast<int32_t>(params.windows.split(block)) * params.window;
  const auto columns =
      static_cast<int32_t>(nbk_min(quantized.axes[0].extent - first, params.window));
  const auto tile = static_cast<int32_t>(block / 8);
  const auto row = static_cast<int>(block % 8);
  auto *sorted = &shared<float2>(shared_memory());
  wait_for_earlier_kernels();
  // A column with a bad index has no slot.
  for (auto column = static_cast<int>(threadIdx.x); column < columns; column += kThreads)
    sorted[column] = {NAN, NAN};
  __syncthreads();
  for (auto slot = static_cast<int32_t>(threadIdx.x * kPacket);
       slot < plan.layout.k_tiles * NBK_TILE_K; slot += kThreads * kPacket) {
    Packet<32, kPacket> of_slots;
    of_slots.load(plan.in.column_of_slot + slot);
    const uint8_t *packed_tile = find_packed_tile(plan.in, plan.layout, tile, slot);
    float values[2][kPacket];
#pragma unroll
    for (int half = 0; half < 2; ++half)
      read_values(plan, packed_tile, row + half * 8, slot % NBK_TILE_K, values[half]);
#pragma unroll
    for (int i = 0; i < kPacket; ++i) {
      const uint32_t column = of_slots.words[i] - first;
      if (column < columns) sorted[column] = {values[0][i], values[1][i]};
    }
  }
  __syncthreads();
  for (auto column = static_cast<int>(threadIdx.x * 2); column < columns; column += kThreads * 2) {
    const float4 pairs = *reinterpret_cast<const float4 *>(&sorted[column]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int32_t own = tile * NBK_TILE + row + half * 8;
      if (own >= quantized.rows) break;
      write_values(plan, own, first + column, columns - column,
                   Floats<2>{{half ? pairs.y : pairs.x, half ? pairs.w : pairs.z}});
    }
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
constexpr Kernel<Params> kMappedKernel = unpack_mapped;
constexpr Kernel<Params> kElementKernel = unpack_elements;

}  // namespace
}  // namespace nbk

nbk_status nbk_unpack_cuda(const nbk_unpack_plan *plan, const nbk_launch_context *context) {
  using namespace nbk;
  const nbk_quantized_layout &quantized = plan->in.quantized;
  const nbk_dtype out = plan->out.dtype;
  const int64_t k_tiles = nbk_div_ceil(quantized.axes[0].extent, int{NBK_TILE_K});
  const int64_t windows = nbk_div_ceil(quantized.axes[0].extent, kMostWindow);
  const auto window =
      static_cast<int32_t>(nbk_round_up(nbk_div_ceil(quantized.axes[0].extent, windows), kPacket));
  const Params params = {*plan,
                         nbk_format_of(plan->layout.codes),
                         nbk_format_of(out),
                         Divisor(k_tiles),
                         Divisor(windows),
                         window};
  const bool has_packets = params.codes.bits <= 8 &&
                           params.codes.bits == nbk_codec_bits(plan->layout.codec) &&
                           (out == NBK_F32 || out == NBK_F16 || out == NBK_BF16);
  // Each window reads the whole row, so very long rows go element by element.
  if (has_packets && plan->in.slot_of_column && windows <= kMostWindows)
    return launch(*context, kMappedKernel, windows * plan->layout.tiles * 8, kThreads, params,
                  window * static_cast<int>(sizeof(float2)));
  return launch(*context, has_packets && !plan->in.slot_of_column ? kPacketKernel : kElementKernel,
                plan->layout.tiles * k_tiles, kThreads, params);
}

nbk_status nbk_unpack_cuda_load(nbk_queue queue) {
  NBK_TRY(nbk::preload(queue, nbk::kPacketKernel));
  NBK_TRY(nbk::preload(queue, nbk::kMappedKernel));
  return nbk::preload(queue, nbk::kElementKernel);
}
