// An [N, K] matrix made ready for nbk_matmul: described where it lies, or packed into a buffer.
// N and K are at most 2^30 each.
#ifndef NIBKERN_KERNELS_COMMON_WEIGHT_H
#define NIBKERN_KERNELS_COMMON_WEIGHT_H

#include <nibkern/tensor/quantized.h>

NBK_BEGIN_C

// Only the functions below and nbk_weight_pack make one, and ops refuse one that was changed. It
// borrows its memory, as a view does, and may be copied. Neither it nor a packed buffer is a
// storage format: both hold only in the process that made them, and at the same address. This
// layout is frozen.
typedef struct nbk_weight {
  int64_t rows;     // N
  int64_t columns;  // K
  uint64_t opaque[254];
} nbk_weight;

// An f16, bf16 or f32 matrix, used in place. f32 is for small ones, such as a router: it cannot use
// the tensor cores, or be packed. Any strides work. On a GPU, rows that are contiguous, in order,
// and start at multiples of 16 bytes are several times faster than others.
NBK_API nbk_status nbk_weight_init(nbk_weight *out, const nbk_view *in);

// The same for a quantized matrix. NBK_UNSUPPORTED means that it must be packed: in place, codes
// have 8 bits, there is no group index, and a group is a multiple of 16 columns or a whole row.
// On a GPU, a matrix with zero points, offsets, or groups under 128 columns works in place but is
// about twice as fast packed.
NBK_API nbk_status nbk_weight_init_quantized(nbk_weight *out, const nbk_quantized *in);

NBK_END_C

#endif  // NIBKERN_KERNELS_COMMON_WEIGHT_H
