// An [N, K] matrix made ready for nbk_matmul: described where it lies, or packed into a buffer.
// N and K are at most 2^30 each.
#ifndef NIBKERN_KERNELS_WEIGHT_WEIGHT_H
#define NIBKERN_KERNELS_WEIGHT_WEIGHT_H

#include <nibkern/kernels/dequantize/dequantize.h>

NBK_BEGIN_C

// Only the functions below make one, and ops refuse one that was changed. It borrows its memory, as
// a view does, and may be copied. Neither it nor a packed buffer is a storage format: both hold
// only in the process that made them, and at the same address. This layout is frozen.
typedef struct nbk_weight {
  int64_t rows;     // N
  int64_t columns;  // K
  uint64_t opaque[254];
} nbk_weight;

// An f16 or bf16 matrix, used in place. Any strides work. On a GPU, rows that are contiguous, in
// order, and start at multiples of 16 bytes are several times faster than others.
NBK_API nbk_status nbk_weight_init(nbk_weight *out, const nbk_view *in);

// The same for a quantized matrix. NBK_UNSUPPORTED means that it must be packed: in place, codes
// have 8 bits, there is no group index, and a group is a multiple of 16 columns or a whole row.
// On a GPU, a matrix with zero points, offsets, or groups under 128 columns works in place but is
// about twice as fast packed.
NBK_API nbk_status nbk_weight_init_quantized(nbk_weight *out, const nbk_quantized *in);

enum {
  // Suits the order of summation to 32 rows of x or more, instead of to a few. Any number works,
  // and gives a row the same bits. It changes nothing on the CPU.
  NBK_PACK_MANY_ROWS = 1,
};

typedef struct nbk_weight_pack_options {
  uint32_t struct_size;  // sizeof(nbk_weight_pack_options)
  uint32_t flags;
} nbk_weight_pack_options;

// The size of the buffer for packing `in` on a device. It reads formats, shapes and groups only.
NBK_API nbk_status nbk_weight_packed_size(uint64_t *bytes, const nbk_quantized *in,
                                          nbk_device device,
                                          const nbk_weight_pack_options *options);

// Copies any quantized matrix whose groups have 16 columns or more, or are whole rows, into
// `buffer`: contiguous u8 of any alignment, apart from `in`. Nothing is lost, and once the op has
// run `in` may be freed. A weight packed on the CPU is for the CPU, and one packed on a GPU for it.
//
// Plain      `in` may also be f16 or bf16 `codes` and nothing else. A GPU reads those a few percent
//            faster than in place.
// Size       On a GPU codes widen to 4 or 8 bits, and N is padded to 16, K to 128 and groups to 16.
// Indices    With a group index, each group takes the room of in->group[1] columns, and may have no
//            more. For a shard of K, set it to the shard's fullest group. On a GPU a bad index or a
//            fuller group makes the whole weight NaN and is a fault (see exec.h); the CPU refuses.
// Workspace  None.
NBK_API nbk_status nbk_weight_pack(const nbk_exec *exec, nbk_weight *out, const nbk_view *buffer,
                                   const nbk_quantized *in, const nbk_weight_pack_options *options);

// What nbk_dequantize gives for the matrix that the weight was made from, bit for bit, under the
// same contract; an f16 or bf16 matrix is cast under that overflow rule.
NBK_API nbk_status nbk_weight_dequantize(const nbk_exec *exec, const nbk_view *out,
                                         const nbk_weight *in,
                                         const nbk_dequantize_options *options);

NBK_END_C

#endif  // NIBKERN_KERNELS_WEIGHT_WEIGHT_H
