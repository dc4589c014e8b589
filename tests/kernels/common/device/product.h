// A tiny op with two variants, to test the dispatch and what kernels for sm_90a are built from.
// out = a * b^T in bf16, with each half of K summed apart.
#ifndef TESTS_KERNELS_COMMON_DEVICE_PRODUCT_H
#define TESTS_KERNELS_COMMON_DEVICE_PRODUCT_H

#include "cpp/kernels/common/host/context.h"

NBK_BEGIN_C

enum { PRODUCT_M = 64, PRODUCT_N = 16, PRODUCT_K = 128 };

typedef struct product_plan {
  float *out;
  const uint16_t *a;
  const uint16_t *b;
  int32_t *architecture;  // The kernel writes that of its variant, or 0 for the portable one.
  bool allows_wgmma;
} product_plan;

nbk_status product_cuda(const product_plan *plan, const nbk_launch_context *context);
nbk_status product_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // TESTS_KERNELS_COMMON_DEVICE_PRODUCT_H
