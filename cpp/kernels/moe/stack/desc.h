// What an nbk_stack holds, and how ops read one.
#ifndef CPP_KERNELS_MOE_STACK_DESC_H
#define CPP_KERNELS_MOE_STACK_DESC_H

#include <nibkern/kernels/common/stack.h>

#include "cpp/kernels/moe/stack/layout.h"

typedef struct nbk_stack_desc {
  // The shapes and formats of one matrix, with quant params for each row, and the whole buffer.
  // The CPU keeps the matrices one after the other, each as it packs a weight.
  nbk_weight_desc like;
  int32_t experts;
  int32_t matrices;  // Of an expert: 2 for a gate and an up, in that order.
} nbk_stack_desc;

static inline int32_t nbk_stack_rows(const nbk_stack_desc *desc) {
  return (int32_t)desc->like.views.codes.shape[0];
}

static inline int32_t nbk_stack_columns(const nbk_stack_desc *desc) {
  return (int32_t)desc->like.views.codes.shape[1];
}

static inline bool nbk_is_for_gpu(const nbk_stack_desc *desc) {
  return desc->like.home == NBK_HOME_GPU_BUFFER;
}

void nbk_seal_stack(nbk_stack *stack, const nbk_stack_desc *desc);
nbk_status nbk_open_stack(const char *op, const char *name, const nbk_stack *stack,
                          nbk_stack_desc *desc);

// Refuses a stack that is for the other back end.
nbk_status nbk_check_stack_home(const nbk_launch_context *context, const char *name,
                                const nbk_stack_desc *desc);

nbk_gpu_stack nbk_gpu_stack_of(const nbk_stack_desc *desc);

// One matrix of a stack for the CPU, as a packed weight.
nbk_weight_desc nbk_cpu_matrix_of(const nbk_stack_desc *desc, int32_t expert, int32_t matrix);

#endif  // CPP_KERNELS_MOE_STACK_DESC_H
