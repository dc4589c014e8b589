// Writes the codes of any layout, from scales that are there. A thread takes eight elements, which
// are whole bytes of any format.
#include "cpp/kernels/convert/quantize/cuda.cuh"

namespace nbk::quantize {
namespace {

constexpr int kThreads = 256;

struct Elements {
  nbk_quantize_plan plan;
  Groups groups;  // One for each thread; unrelated to the groups that share a scale.
  Divisor columns;
};

__global__ void __launch_bounds__(kThreads)
    quantize_elements(const __grid_constant__ Elements params) {
  const nbk_quantized_layout *layout = &params.plan.quantizer.layout;
  const nbk_part &codes = layout->parts[NBK_PART_CODES];
  const int bits = codes.format.bits;
  allow_next_kernel();
  wait_for_earlier_kernels();
  report_bad_table(*layout);
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (thread >= params.groups.count()) return;
  const auto [first, count] = params.groups.at(thread);
  int64_t row_index = first;
  int64_t column = params.columns.split(row_index);
  nbk_row row = nbk_row_at(layout, row_index);
  for (int i = 0; i < count; ++i, ++column) {
    if (column == params.columns.value()) {
      column = 0;
      row = nbk_row_at(layout, ++row_index);
    }
    nbk_row place = row;
    const nbk_group group = nbk_enter_column(layout, &place, column);
    float level = nbk_level_for(
        layout, group, nbk_read_float(&layout->parts[NBK_PART_PLAIN], place.at[NBK_PART_PLAIN]));
    if (!nbk_has_plain_codes(layout)) level = nbk_nearest_code(layout, level);
    nbk_write_bits(codes.data, place.at[NBK_PART_CODES] * bits, bits,
                   nbk_encode(codes.format, level, NBK_OVERFLOW_SATURATE, NBK_ROUND_NEAREST_EVEN));
  }
}

constexpr Kernel<Elements> kKernel = quantize_elements;

}  // namespace

nbk_status launch_elements(const nbk_quantize_plan &plan, const nbk_launch_context &context) {
  const nbk_quantized_layout &layout = plan.quantizer.layout;
  const int64_t count = layout.rows * layout.axes[0].extent;
  const int lead =
      Groups::lead_for(count, plan.run, kWholeByteGroup, layout.parts[NBK_PART_CODES].start);
  const Groups groups(count, plan.run, kWholeByteGroup, lead);
  const Elements params = {plan, groups, Divisor(layout.axes[0].extent)};
  return launch(context, kKernel, nbk_div_ceil(groups.count(), kThreads), kThreads, params);
}

nbk_status preload_elements(nbk_queue queue) { return preload(queue, kKernel); }

}  // namespace nbk::quantize
