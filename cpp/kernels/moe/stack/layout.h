// How a GPU holds a stack. Each expert is two headers, as a packed weight has one, and then one
// matrix of packed tiles with a single split.
//
// Rows 0 to 7 of a tile are its first *half*, and each half has a header. In a gated stack the
// halves are the gate and up. In any other they are the even and the odd rows. Either way a lane
// gets both of the sums that it needs together.
#ifndef CPP_KERNELS_MOE_STACK_LAYOUT_H
#define CPP_KERNELS_MOE_STACK_LAYOUT_H

#include "cpp/kernels/common/weight/desc.h"

NBK_BEGIN_C

enum { NBK_MOST_EXPERTS = 1024 + 64, NBK_HALF_TILE = NBK_TILE / 2 };

typedef struct nbk_gpu_stack {
  uint8_t *data;  // At a multiple of NBK_BUFFER_ALIGNMENT.
  int64_t expert_bytes;
  nbk_sections header;  // Its `packed_tiles` is its size.
  nbk_weight_layout layout;
  int32_t rows;  // Of one matrix.
  int32_t columns;
  bool is_gated;
  bool has_tensor_scale;  // Or a group index: a bad one is recorded as a tensor scale of NaN.
  bool divides;
  bool has_table;
  bool is_signs;
} nbk_gpu_stack;

// All but `data`. `like` is what nbk_init_weight_desc makes of any matrix for the stack, and `rows`
// is at most 2^29.
nbk_gpu_stack nbk_lay_out_stack(const nbk_weight_desc *like, int32_t rows, bool is_gated);

NBK_INLINE uint8_t *nbk_expert_header(const nbk_gpu_stack *stack, int32_t expert, int32_t half) {
  return stack->data + expert * stack->expert_bytes + half * stack->header.packed_tiles;
}

NBK_INLINE uint8_t *nbk_expert_tiles(const nbk_gpu_stack *stack, int32_t expert) {
  return nbk_expert_header(stack, expert, 2);
}

NBK_END_C

#endif  // CPP_KERNELS_MOE_STACK_LAYOUT_H
