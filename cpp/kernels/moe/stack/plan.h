// A validated packing of one expert's rows, which have elements, as a GPU takes it.
#ifndef CPP_KERNELS_MOE_STACK_PLAN_H
#define CPP_KERNELS_MOE_STACK_PLAN_H

#include <nibkern/kernels/common/stack.h>

#include "cpp/kernels/moe/stack/layout.h"

NBK_BEGIN_C

typedef struct nbk_stack_plan {
  nbk_gpu_stack stack;
  nbk_quantized_layout in;  // Of rank 2, as nbk_weight_pack would lay it out.
  int32_t expert;
  nbk_stack_part part;
} nbk_stack_plan;

nbk_status nbk_stack_cuda(const nbk_stack_plan *plan, const nbk_launch_context *context);
nbk_status nbk_stack_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_MOE_STACK_PLAN_H
