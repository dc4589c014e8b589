// A validated matmul whose output has elements, as both back ends take it.
#ifndef CPP_KERNELS_MATMUL_PLAN_H
#define CPP_KERNELS_MATMUL_PLAN_H

#include <nibkern/kernels/common/activation.h>

#include "cpp/kernels/common/weight/desc.h"

NBK_BEGIN_C

typedef struct nbk_matmul_plan {
  int64_t tokens;   // M
  int32_t rows;     // N
  int32_t columns;  // K, which may be 0.
  nbk_rows out;
  nbk_rows x;
  nbk_rows residual;
  nbk_rows norm;
  float epsilon;
  nbk_activation activation;
  int32_t matrices;  // 2 with an `up`, which is the second.
  nbk_matrix matrix[2];
  nbk_rows bias[2];
  nbk_weight_layout layout;  // Of both.
  bool constant_weights;
  nbk_faults faults;  // Set only for a pair on a GPU.
} nbk_matmul_plan;

// Refuses a pair whose tables or group indices differ.
nbk_status nbk_matmul_cpu(const char *op, const nbk_matmul_plan *plan);

nbk_status nbk_matmul_cuda(const nbk_matmul_plan *plan, const nbk_launch_context *context);
nbk_status nbk_matmul_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_MATMUL_PLAN_H
