#include "cpp/kernels/convert/dequantize/plan.h"
#include "cpp/kernels/convert/packets.cuh"

namespace nbk {
namespace {

constexpr int kThreads = 256;
constexpr int kPacket = 8;
// A packet of 4-bit codes is one word, so a thread needs several in flight.
constexpr int kPacketsPerThread = 2;

struct Packets {
  nbk_dequantize_plan plan;
  PacketGrid grid;
};

template <nbk_dtype kPlain, int kBits, bool kSimple>
__global__ void __launch_bounds__(kThreads)
    dequantize_packets(const __grid_constant__ Packets params) {
  constexpr int kPlainBits = nbk_dtype_bits(kPlain);
  nbk_quantized_layout layout = params.plan.layout;
  if constexpr (kSimple) mark_simple(layout);
  allow_next_kernel();
  const uint32_t first = blockIdx.x * kThreads * kPacketsPerThread + threadIdx.x;
  Cell cells[kPacketsPerThread];
#pragma unroll
  for (int i = 0; i < kPacketsPerThread; ++i) {
    // Past the end a thread reads the last packet again, which keeps its loads free of branches.
    cells[i] = params.grid.at(nbk_min(first + i * kThreads, params.grid.count() - 1), kPacket);
    prefetch(packet_address<kBits>(layout, NBK_PART_CODES, cells[i]));
  }
  wait_for_earlier_kernels();
  Packet<kBits, kPacket> codes[kPacketsPerThread];
  nbk_group groups[kPacketsPerThread];
#pragma unroll
  for (int i = 0; i < kPacketsPerThread; ++i)
    codes[i].load(packet_address<kBits>(layout, NBK_PART_CODES, cells[i]));
#pragma unroll
  for (int i = 0; i < kPacketsPerThread; ++i) {
    const nbk_row place = group_place(layout, cells[i]);
    groups[i] = nbk_read_group(&layout, &place);
  }
#pragma unroll
  for (int i = 0; i < kPacketsPerThread; ++i) {
    float values[kPacket] = {};
    decode(layout.parts[NBK_PART_CODES].format.dtype, codes[i], values);
    if (!nbk_has_plain_codes(&layout)) {
#pragma unroll
      for (float &value : values) value = nbk_level_of(&layout, value);
    }
#pragma unroll
    for (float &value : values) value = nbk_value_of(groups[i], value);
    Packet<kPlainBits, kPacket> out;
    if (params.plan.overflow == NBK_OVERFLOW_SATURATE) {
      nbk_pack(kPlain, out.words, values, kPacket, NBK_OVERFLOW_SATURATE);
    } else {
      nbk_pack(kPlain, out.words, values, kPacket, NBK_OVERFLOW_NONFINITE);
    }
    if (first + i * kThreads < params.grid.count())
      out.store(packet_address<kPlainBits>(layout, NBK_PART_PLAIN, cells[i]));
  }
}

// Any layout, an element for each thread.
__global__ void __launch_bounds__(kThreads)
    dequantize_elements(const __grid_constant__ nbk_dequantize_plan plan) {
  const nbk_quantized_layout *layout = &plan.layout;
  allow_next_kernel();
  wait_for_earlier_kernels();
  const int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int64_t columns = layout->axes[0].extent;
  if (index >= layout->rows * columns) return;
  nbk_row place = nbk_row_at(layout, index / columns);
  const nbk_group group = nbk_enter_column(layout, &place, index % columns);
  const float code = nbk_read_narrow(&layout->parts[NBK_PART_CODES], place.at[NBK_PART_CODES]);
  const float value = nbk_value_of(group, nbk_level_of(layout, code));
  const nbk_part &out = layout->parts[NBK_PART_PLAIN];
  nbk_write_bits(out.data, place.at[NBK_PART_PLAIN] * out.format.bits, out.format.bits,
                 nbk_convert(out.format, nbk_format_of(NBK_F32), nbk_f32_bits(value), plan.overflow,
                             NBK_ROUND_NEAREST_EVEN));
}

#define NBK_ENTRY(plain, bits, simple) \
  {plain, bits, simple, dequantize_packets<plain, bits, simple>},
constexpr PacketKernel<Packets> kKernels[] = {NBK_PACKET_VARIANTS(NBK_ENTRY)};
#undef NBK_ENTRY

constexpr Kernel<nbk_dequantize_plan> kElementKernel = dequantize_elements;

}  // namespace
}  // namespace nbk

nbk_status nbk_dequantize_cuda(const nbk_dequantize_plan *plan, const nbk_launch_context *context) {
  using namespace nbk;
  const nbk_quantized_layout &layout = plan->layout;
  if (!nbk_has_packets(&layout, kPacket)) {
    return launch(*context, kElementKernel,
                  nbk_div_ceil(layout.rows * layout.axes[0].extent, kThreads), kThreads, *plan);
  }
  const Packets params = {*plan, PacketGrid(layout, kPacket)};
  return launch(*context, find_kernel(kKernels, layout, true).kernel,
                nbk_div_ceil(int64_t{params.grid.count()}, kThreads * kPacketsPerThread), kThreads,
                params);
}

nbk_status nbk_dequantize_cuda_load(nbk_queue queue) {
  for (const auto &entry : nbk::kKernels) NBK_TRY(nbk::preload(queue, entry.kernel));
  return nbk::preload(queue, nbk::kElementKernel);
}
