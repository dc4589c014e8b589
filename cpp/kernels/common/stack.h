// A layer's experts, made ready for nbk_moe by nbk_stack_init and nbk_stack_pack.
#ifndef NIBKERN_KERNELS_COMMON_STACK_H
#define NIBKERN_KERNELS_COMMON_STACK_H

#include <stdint.h>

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

#endif  // NIBKERN_KERNELS_COMMON_STACK_H
