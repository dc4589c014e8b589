// A validated argmax that has rows, as both back ends take it.
#ifndef CPP_KERNELS_SAMPLING_ARGMAX_PLAN_H
#define CPP_KERNELS_SAMPLING_ARGMAX_PLAN_H

#include "cpp/kernels/sampling/logits.h"

NBK_BEGIN_C

enum { NBK_ARGMAX_RUN = 2048, NBK_ARGMAX_MOST_PARTS = 64 };

typedef struct nbk_argmax_plan {
  nbk_rows out;  // One row, with a column for each row of logits.
  nbk_logits logits;
  int32_t parts;    // On a GPU, the blocks that take a row's runs in turn.
  uint64_t *ranks;  // [rows, parts] in the workspace, if there are several parts.
} nbk_argmax_plan;

void nbk_argmax_cpu(const nbk_argmax_plan *plan);
nbk_status nbk_argmax_cuda(const nbk_argmax_plan *plan, const nbk_launch_context *context);
nbk_status nbk_argmax_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_SAMPLING_ARGMAX_PLAN_H
