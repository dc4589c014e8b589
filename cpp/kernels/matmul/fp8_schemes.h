// Which quantized x and weights nbk_matmul_quantized takes.
#ifndef CPP_KERNELS_MATMUL_FP8_SCHEMES_H
#define CPP_KERNELS_MATMUL_FP8_SCHEMES_H

#include "cpp/kernels/common/weight/desc.h"

// Checks and lists x's codes and scales. `group` gets the columns that share a scale.
nbk_status nbk_add_fp8_x(nbk_operands *operands, const nbk_quantized_parts *x, int32_t *group);

nbk_status nbk_check_fp8_weight(const char *op, const nbk_weight_desc *weight);

#endif  // CPP_KERNELS_MATMUL_FP8_SCHEMES_H
