// Packs experts for the CPU.
#ifndef CPP_KERNELS_MOE_CPU_PACK_H
#define CPP_KERNELS_MOE_CPU_PACK_H

#include "cpp/kernels/moe/stack/desc.h"

// `in` is a checked matrix that fits the stack.
void nbk_stack_cpu(const nbk_stack_desc *stack, int32_t expert, const nbk_quantized *in,
                   nbk_stack_part part);

#endif  // CPP_KERNELS_MOE_CPU_PACK_H
