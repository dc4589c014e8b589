// A validated convolution whose output has elements, as both back ends take it.
#ifndef CPP_KERNELS_RECURRENT_CONV_PLAN_H
#define CPP_KERNELS_RECURRENT_CONV_PLAN_H

#include "cpp/kernels/recurrent/conv/filter.h"

NBK_BEGIN_C

typedef struct nbk_conv_plan {
  nbk_rows out;
  nbk_rows x;
  nbk_conv_filter filter;
  nbk_batch_plan batch;
  int64_t channels;
} nbk_conv_plan;

void nbk_conv_cpu(const nbk_conv_plan *plan);
nbk_status nbk_conv_cuda(const nbk_conv_plan *plan, const nbk_launch_context *context);
nbk_status nbk_conv_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_RECURRENT_CONV_PLAN_H
