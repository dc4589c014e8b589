// Packs a layer's experts for nbk_moe: all at once, or a few at a time as they are loaded.
#ifndef NIBKERN_KERNELS_MOE_STACK_STACK_H
#define NIBKERN_KERNELS_MOE_STACK_STACK_H

#include <nibkern/kernels/common/stack.h>
#include <nibkern/tensor/exec.h>
#include <nibkern/tensor/quantized.h>

NBK_BEGIN_C

typedef struct nbk_stack_options {
  uint32_t struct_size;  // sizeof(nbk_stack_options)
  uint32_t flags;        // None yet.
  nbk_stack_part part;
  uint32_t reserved;  // 0
} nbk_stack_options;

// The size of the buffer for a stack on a device. `like` and `options` are those of any one call
// of nbk_stack_pack. Only formats, shapes and groups are read.
NBK_API nbk_status nbk_stack_size(uint64_t *bytes, int64_t experts, const nbk_quantized *like,
                                  nbk_device device, const nbk_stack_options *options);

// Describes a stack in `buffer`, which is contiguous u8 of any alignment, and writes nothing there.
// A buffer in host memory is for the CPU, and one on a GPU or pinned is for a GPU.
NBK_API nbk_status nbk_stack_init(nbk_stack *out, const nbk_view *buffer, int64_t experts,
                                  const nbk_quantized *like, const nbk_stack_options *options);

// Copies `in` into the stack. Nothing is lost, and once the op has run `in` may be freed. nbk_moe
// gives unspecified values until all parts of all experts have been packed.
//
// Shapes     [rows, K] for expert `first`, or [n, rows, K] for n experts from there on.
// Formats    Any that nbk_weight_pack takes, with the same formats, parts and groups along K in
//            every call. Each matrix keeps the tensor scale and group index of its own call.
// Workspace  None.
NBK_API nbk_status nbk_stack_pack(const nbk_exec *exec, const nbk_stack *stack, int64_t first,
                                  const nbk_quantized *in, const nbk_stack_options *options);

// As nbk_weight_label, nbk_weight_get_label and nbk_weight_attach are for a weight. A stack has its
// label from nbk_stack_init on. This layout is frozen.
typedef struct nbk_stack_label {
  uint64_t opaque[64];
} nbk_stack_label;

NBK_API nbk_status nbk_stack_get_label(nbk_stack_label *out, const nbk_stack *stack,
                                       const nbk_view *buffer);
NBK_API nbk_status nbk_stack_attach(nbk_stack *out, const nbk_view *buffer,
                                    const nbk_stack_label *label);

NBK_END_C

#endif  // NIBKERN_KERNELS_MOE_STACK_STACK_H
