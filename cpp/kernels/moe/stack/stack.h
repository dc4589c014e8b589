// Packs a layer's experts for nbk_moe: all at once, or a few at a time as they are loaded.
#ifndef NIBKERN_KERNELS_MOE_STACK_STACK_H
#define NIBKERN_KERNELS_MOE_STACK_STACK_H

#include <nibkern/tensor/exec.h>
#include <nibkern/tensor/quantized.h>

NBK_BEGIN_C

// Matrices of one shape and scheme: one for each expert, or a gate and an up. Like an nbk_weight it
// borrows its buffer, may be copied, and holds only in the process that made it. This layout is
// frozen.
typedef struct nbk_stack {
  int64_t experts;  // E, from 1 to 1,088: 1,024 routed and 64 shared
  int64_t rows;     // N, of one matrix, from 1 to 2^29
  int64_t columns;  // K, likewise
  uint64_t opaque[253];
} nbk_stack;

// What the rows of a tensor are. All but the first belong to a gated stack.
typedef int32_t nbk_stack_part;
enum {
  NBK_STACK_WHOLE = 0,  // An expert's only matrix: its down, or an up with no gate.
  NBK_STACK_GATE = 1,
  NBK_STACK_UP = 2,
  NBK_STACK_JOINED = 3,       // N rows of the gate, then N of up.
  NBK_STACK_INTERLEAVED = 4,  // Row 2 * i is the gate's row i, and row 2 * i + 1 is up's.
};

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

NBK_END_C

#endif  // NIBKERN_KERNELS_MOE_STACK_STACK_H
