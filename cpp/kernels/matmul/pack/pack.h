// Packs a matrix into the layout that nbk_matmul reads fastest.
#ifndef NIBKERN_KERNELS_MATMUL_PACK_PACK_H
#define NIBKERN_KERNELS_MATMUL_PACK_PACK_H

#include <nibkern/kernels/common/weight.h>
#include <nibkern/tensor/exec.h>

NBK_BEGIN_C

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

NBK_END_C

#endif  // NIBKERN_KERNELS_MATMUL_PACK_PACK_H
