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

// All that a packed weight is besides the bytes of its buffer. It has no address in it, so it may
// be stored or sent to another process. This layout is frozen.
typedef struct nbk_weight_label {
  uint64_t opaque[64];
} nbk_weight_label;

// `buffer` is the one that the weight was packed in or attached to. A weight that is used in place
// has no label.
NBK_API nbk_status nbk_weight_get_label(nbk_weight_label *out, const nbk_weight *weight,
                                        const nbk_view *buffer);

// The label that packing `in` will give, in a buffer that starts at a multiple of 256 bytes on the
// CPU or a GPU. It reads formats, shapes and groups only.
NBK_API nbk_status nbk_weight_packed_label(nbk_weight_label *out, const nbk_quantized *in,
                                           nbk_device device,
                                           const nbk_weight_pack_options *options);

// Makes the labelled weight again, over its buffer or a copy of it. It neither reads the buffer nor
// waits, so it cannot tell whether those are the weight's bytes.
//
// It refuses a label of another build of the library, a GPU of another architecture, another kind
// of memory, and a buffer that is too short. The copy must start as far past a multiple of 256
// bytes as the original did; for the CPU, of 16.
NBK_API nbk_status nbk_weight_attach(nbk_weight *out, const nbk_view *buffer,
                                     const nbk_weight_label *label);

NBK_END_C

#endif  // NIBKERN_KERNELS_MATMUL_PACK_PACK_H
