// Packs a matrix into tiles.
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/device/element.cuh"
#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/common/device/shared.cuh"
#include "cpp/kernels/common/weight/packed_tile.cuh"
#include "cpp/kernels/matmul/pack/plan.h"

namespace nbk {
namespace {

constexpr int kThreads = 256;

// A warp for each group gives that group's columns their slots, in order. The last slots, if they
// belong to no group, count as one more.
__global__ void __launch_bounds__(kThreads) map_slots(const __grid_constant__ nbk_pack_plan plan) {
  wait_for_earlier_kernels();
  const nbk_grouped_axis &columns = plan.in.axes[0];
  const int64_t group = (int64_t{blockIdx.x} * kThreads + threadIdx.x) / kWarp;
  if (group > columns.groups) return;
  const auto first = static_cast<int32_t>(group * plan.layout.group_slots);
  const bool is_spare = group == columns.groups;
  const auto room = static_cast<int32_t>(is_spare ? 0 : columns.group);
  int32_t filled = 0;
  const bool has_index = plan.in.parts[NBK_PART_GROUP_INDEX].data;
  const int64_t begin = has_index ? 0 : nbk_min(group * columns.group, columns.extent);
  const int64_t stop = has_index ? columns.extent : nbk_min(begin + columns.group, columns.extent);
  for (auto base = static_cast<int32_t>(begin); base < stop; base += kWarp) {
    const int32_t column = base + lane_index();
    const bool exists = column < stop;
    const int64_t index = exists ? nbk_group_of_column(&plan.in, column) : 0;
    const bool is_mine = exists && (is_spare ? index < 0 || index >= group : index == group);
    const unsigned mine = __ballot_sync(~0U, is_mine);
    const int32_t place = filled + __popc(mine & (1U << lane_index()) - 1);
    if (is_mine) plan.out.slot_of_column[column] = place < room ? first + place : -1;
    if (is_mine && place < room) plan.out.column_of_slot[first + place] = column;
    filled += __popc(mine);
  }
  const int32_t end =
      is_spare ? plan.layout.k_tiles * plan.layout.tile_k : first + plan.layout.group_slots;
  for (int32_t slot = first + nbk_min(filled, room) + lane_index(); slot < end; slot += kWarp)
    plan.out.column_of_slot[slot] = -1;
}

__device__ void pack_header(const nbk_pack_plan &plan) {
  const nbk_part *in = plan.in.parts;
  const nbk_part *out = plan.out.quantized.parts;
  const auto thread = static_cast<int>(threadIdx.x);
  if (in[NBK_PART_TABLE].data && thread < 1 << in[NBK_PART_CODES].format.bits)
    reinterpret_cast<float *>(out[NBK_PART_TABLE].data)[thread] = nbk_table_level(&plan.in, thread);
  bool is_bad = false;
  for (int column = thread; plan.out.slot_of_column && column < plan.in.axes[0].extent;
       column += kThreads)
    is_bad |= plan.out.slot_of_column[column] < 0;
  is_bad = __syncthreads_or(is_bad);
  if (thread != 0 || !out[NBK_PART_TENSOR_SCALE].data) return;
  const nbk_part &scale = in[NBK_PART_TENSOR_SCALE];
  const float value =
      scale.data && !plan.layout.offsets.dtype ? read_part(&scale, scale.start) : 1.0F;
  *reinterpret_cast<float *>(out[NBK_PART_TENSOR_SCALE].data) = is_bad ? NAN : value;
  if (is_bad) nbk_report_fault(plan.in.faults, NBK_BAD_GROUP);
}

struct PackedTile {
  const nbk_pack_plan &plan;
  uint8_t *bytes;
  int32_t first_row;
  int32_t first_slot;

  __device__ bool is_packed(int row) const { return !plan.only.step || row / 8 == plan.only.half; }

  // These two give -1 for padding.
  __device__ int64_t source_row(int row) const {
    const nbk_half_rows &only = plan.only;
    if (!only.step) return first_row + row < plan.in.rows ? first_row + row : -1;
    const int32_t index = first_row / 2 + row % 8;
    return is_packed(row) && index < only.count ? only.first + int64_t{index} * only.step : -1;
  }

  __device__ int32_t column(int row, int slot) const {
    if (source_row(row) < 0) return -1;
    if (plan.out.column_of_slot) return plan.out.column_of_slot[first_slot + slot];
    return first_slot + slot < plan.in.axes[0].extent ? first_slot + slot : -1;
  }

  __device__ uint32_t code(int row, int slot) const {
    const int32_t from = column(row, slot);
    if (from < 0) return 0;
    const nbk_part &codes = plan.in.parts[NBK_PART_CODES];
    const int64_t position =
        codes.start + source_row(row) * plan.in.axes[1].step[NBK_PART_CODES] + from * codes.step;
    return static_cast<uint32_t>(nbk_read_element(codes.data, position, codes.format.bits));
  }

  // The other half shares the word, and another stream may be packing it.
  __device__ void pack_nibbles(int row, int slot) const {
    uint32_t word = 0;
    uint32_t mask = 0;
    for (const int which : {row, row + 8}) {
      for (int i = 0; i < 4 && is_packed(which); ++i) {
        const int shift = nibble_shift(plan.layout.codec, which, i);
        word |= (code(which, slot + i) ^ plan.layout.code_bias) << shift;
        mask |= 15U << shift;
      }
    }
    auto *to = reinterpret_cast<uint32_t *>(bytes + nibble_word_offset(row, slot));
    if (!plan.only.step) {
      *to = word;
      return;
    }
    atomicAnd(to, ~mask);
    atomicOr(to, word);
  }

  __device__ void pack_codes() const {
    const auto row = static_cast<int>(threadIdx.x) / kWarp;
    const int slot = lane_index() * 4;
    const int bytes_each = nbk_codec_bits(plan.layout.codec) / 8;
    if (bytes_each == 0) return pack_nibbles(row, slot);
    for (const int which : {row, row + 8}) {
      if (!is_packed(which)) continue;
      uint32_t word = 0;
      for (int i = 0; i < 4; i += bytes_each) word |= code(which, (slot + i) / bytes_each) << 8 * i;
      *reinterpret_cast<uint32_t *>(bytes + byte_offset(which, slot)) = word;
    }
  }

  // Padding gets a code of zero, which is finite in every format.
  __device__ void pack_quant_param(int part, nbk_section section, int index) const {
    const int row = row_of_quant_param(index);
    if (!section.dtype || !is_packed(row)) return;
    const nbk_format format = nbk_format_of(section.dtype);
    const int32_t from = column(row, index / NBK_TILE * plan.layout.span);
    uint32_t stored = 0;
    if (from >= 0) {
      nbk_row place = nbk_row_at(&plan.in, source_row(row));
      nbk_advance(&place, &plan.in.axes[0], from, nbk_group_of_column(&plan.in, from));
      float value = read_part(&plan.in.parts[part], place.at[part]);
      if (part == NBK_PART_SCALES && plan.layout.offsets.dtype)
        value = nbk_with_tensor_scale(&plan.in, value);
      if (section.dtype == NBK_U8) value -= static_cast<float>(plan.layout.least_zero_point);
      stored = nbk_encode(format, value, NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN);
    }
    write_element(bytes + section.at, index, format.bits, stored);
  }
};

// A block for each packed tile. Neither kernel lets the next start early: packing happens once.
__global__ void __launch_bounds__(kThreads) pack_tiles(const __grid_constant__ nbk_pack_plan plan) {
  wait_for_earlier_kernels();
  const nbk_weight_layout &layout = plan.layout;
  const auto block = static_cast<int32_t>(blockIdx.x);
  if (block == 0) pack_header(plan);
  const int32_t tile = block / layout.k_tiles;
  const int32_t k_tile = block % layout.k_tiles;
  const PackedTile packed_tile = {
      plan,
      plan.out.packed_tiles +
          nbk_packed_tile_index(&layout, tile, k_tile) * layout.packed_tile_bytes,
      tile * NBK_TILE, k_tile * layout.tile_k};
  packed_tile.pack_codes();
  const auto index = static_cast<int>(threadIdx.x);
  if (index >= layout.tile_k / layout.span * NBK_TILE) return;
  packed_tile.pack_quant_param(NBK_PART_SCALES, layout.scales, index);
  packed_tile.pack_quant_param(NBK_PART_ZERO_POINTS, layout.zero_points, index);
  packed_tile.pack_quant_param(NBK_PART_OFFSETS, layout.offsets, index);
}

constexpr Kernel<nbk_pack_plan> kMapKernel = map_slots;
constexpr Kernel<nbk_pack_plan> kTileKernel = pack_tiles;

}  // namespace
}  // namespace nbk

nbk_status nbk_pack_cuda(const nbk_pack_plan *plan, const nbk_launch_context *context) {
  using namespace nbk;
  if (plan->out.column_of_slot) {
    const int64_t blocks = nbk_div_ceil(plan->in.axes[0].groups + 1, kThreads / kWarp);
    NBK_TRY(launch(*context, kMapKernel, blocks, kThreads, *plan));
  }
  const int64_t packed_tiles = int64_t{plan->layout.tiles} * plan->layout.k_tiles;
  return launch(*context, kTileKernel, packed_tiles, kThreads, *plan);
}

nbk_status nbk_pack_cuda_load(nbk_queue queue) {
  NBK_TRY(nbk::preload(queue, nbk::kMapKernel));
  return nbk::preload(queue, nbk::kTileKernel);
}
