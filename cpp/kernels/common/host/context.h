// Where and how one call of an op runs. nbk_validate_operands makes it.
#ifndef CPP_KERNELS_COMMON_HOST_CONTEXT_H
#define CPP_KERNELS_COMMON_HOST_CONTEXT_H

#include "cpp/tensor/check.h"
#include "cpp/tensor/faults.h"

NBK_BEGIN_C

typedef struct nbk_launch_context {
  nbk_queue queue;
  bool on_gpu;
  bool overlap;  // NBK_EXEC_OVERLAP: programmatic dependent launch (PDL).
  void *workspace;
  uint64_t workspace_bytes;
  uint32_t *device_status;
} nbk_launch_context;

// For an op that can meet a fault, once it has checked its arguments.
static inline nbk_status nbk_find_faults(const nbk_launch_context *context, nbk_faults *faults) {
  faults->word = context->device_status;
  faults->poisons = context->on_gpu && !context->device_status;
  return faults->poisons ? nbk_find_fault_word(context->queue, &faults->word) : NBK_OK;
}

NBK_END_C

#endif  // CPP_KERNELS_COMMON_HOST_CONTEXT_H
