// What the kernels for layouts with packets (nbk_has_packets) share.
#ifndef CPP_KERNELS_CONVERT_PACKETS_CUH
#define CPP_KERNELS_CONVERT_PACKETS_CUH

#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/device/codec.cuh"
#include "cpp/kernels/common/device/index.cuh"
#include "cpp/kernels/common/device/launch.cuh"
#include "cpp/kernels/common/math/quantized_values.h"

// X(plain format, bits of a code, whether it serves only simple layouts): each has a kernel.
#define NBK_CODE_SIZES(X, plain) \
  X(plain, 4, true)              \
  X(plain, 8, true)              \
  X(plain, 1, false) X(plain, 2, false) X(plain, 4, false) X(plain, 6, false) X(plain, 8, false)
#define NBK_PACKET_VARIANTS(X) \
  NBK_CODE_SIZES(X, NBK_F32) NBK_CODE_SIZES(X, NBK_F16) NBK_CODE_SIZES(X, NBK_BF16)

namespace nbk {

template <class Params>
struct PacketKernel {
  nbk_dtype plain;
  int code_bits;
  bool is_simple;
  Kernel<Params> kernel;
};

// Codes and scales, and nothing else. At memory speed there is no time to ask about the rest.
inline bool is_simple(const nbk_quantized_layout &layout) {
  const nbk_part *parts = layout.parts;
  return !parts[NBK_PART_ZERO_POINTS].data && !parts[NBK_PART_OFFSETS].data &&
         !parts[NBK_PART_TENSOR_SCALE].data && nbk_has_plain_codes(&layout);
}

// Done to a kernel's own copy of a simple layout, this lets the compiler drop the code for all that
// is absent. The copy itself folds away.
__device__ __forceinline__ void mark_simple(nbk_quantized_layout &layout) {
  layout.parts[NBK_PART_ZERO_POINTS].data = nullptr;
  layout.parts[NBK_PART_OFFSETS].data = nullptr;
  layout.parts[NBK_PART_TENSOR_SCALE].data = nullptr;
  layout.parts[NBK_PART_TABLE].data = nullptr;
  layout.is_signs = false;
}

template <class Params>
const PacketKernel<Params> &find_kernel(const PacketKernel<Params> *entry,
                                        const nbk_quantized_layout &layout, bool may_be_simple) {
  while (entry->plain != layout.parts[NBK_PART_PLAIN].format.dtype ||
         entry->code_bits != layout.parts[NBK_PART_CODES].format.bits ||
         (entry->is_simple && !(may_be_simple && is_simple(layout)))) {
    ++entry;
  }
  return *entry;
}

// A packet's row and first column, and those of its group.
struct Cell {
  uint32_t row;
  uint32_t column;
  uint32_t group_row;
  uint32_t group_column;
};

// Numbers the packets in row-major order.
class PacketGrid {
 public:
  PacketGrid(const nbk_quantized_layout &layout, int packet)
      : per_row_(layout.axes[0].extent / packet),
        per_group_(layout.axes[0].group / packet),
        group_rows_(layout.axes[1].group),
        count_(static_cast<uint32_t>(layout.rows * per_row_.value())) {}

  __host__ __device__ uint32_t count() const { return count_; }

  __device__ __forceinline__ Cell at(uint32_t index, uint32_t packet) const {
    const uint32_t along = per_row_.split(index);
    Cell cell = {index, along * packet, index, along};
    group_rows_.split(cell.group_row);
    per_group_.split(cell.group_column);
    return cell;
  }

 private:
  Divisor per_row_;
  Divisor per_group_;
  Divisor group_rows_;
  uint32_t count_;
};

// The address of a packet of the plain part or of the codes.
template <int kBits>
__device__ __forceinline__ uint8_t *packet_address(const nbk_quantized_layout &layout, int part,
                                                   Cell cell) {
  const int64_t position =
      layout.parts[part].start + cell.row * layout.axes[1].step[part] + cell.column;
  return layout.parts[part].data + (position * kBits >> 3);
}

// Only the parts that have a position for each group are set.
__device__ __forceinline__ nbk_row group_place(const nbk_quantized_layout &layout, Cell cell) {
  nbk_row place = nbk_first_row(&layout);
  nbk_advance(&place, &layout.axes[1], 0, cell.group_row);
  nbk_advance(&place, &layout.axes[0], 0, cell.group_column);
  return place;
}

}  // namespace nbk

#endif  // CPP_KERNELS_CONVERT_PACKETS_CUH
