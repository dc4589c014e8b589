// A validated dequantization that has elements, as both back ends take it.
#ifndef CPP_KERNELS_CONVERT_DEQUANTIZE_PLAN_H
#define CPP_KERNELS_CONVERT_DEQUANTIZE_PLAN_H

#include "cpp/kernels/common/math/quantized_values.h"

NBK_BEGIN_C

typedef struct nbk_dequantize_plan {
  nbk_quantized_layout layout;
  nbk_overflow overflow;  // Never the default.
} nbk_dequantize_plan;

// Checks the options, and the format of a checked `out`.
struct nbk_dequantize_options;
nbk_status nbk_check_dequantized(const char *op, const nbk_view *out,
                                 const struct nbk_dequantize_options *options,
                                 nbk_overflow *overflow);

void nbk_dequantize_cpu(const nbk_dequantize_plan *plan);
nbk_status nbk_dequantize_cuda(const nbk_dequantize_plan *plan, const nbk_launch_context *context);
nbk_status nbk_dequantize_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_CONVERT_DEQUANTIZE_PLAN_H
