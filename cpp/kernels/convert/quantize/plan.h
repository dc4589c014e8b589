// A validated quantization that has elements, as both back ends take it.
#ifndef CPP_KERNELS_CONVERT_QUANTIZE_PLAN_H
#define CPP_KERNELS_CONVERT_QUANTIZE_PLAN_H

#include "cpp/kernels/common/math/scale_rules.h"

NBK_BEGIN_C

// What one block of a GPU learns about its share of a large group.
typedef struct nbk_share {
  nbk_range range;
  uint64_t weight;
} nbk_share;

typedef struct nbk_quantize_plan {
  nbk_quantizer quantizer;
  bool computes_scales;
  bool computes_tensor_scale;
  // Codes are consecutive for this many elements, and sub-byte ones start a byte after each such
  // run.
  int64_t run;
  nbk_share *shares;  // The workspace.
} nbk_quantize_plan;

// Into how many shares a GPU cuts a group of this size. One needs no workspace.
int64_t nbk_quantize_shares(int64_t group_size);

void nbk_quantize_cpu(const nbk_quantize_plan *plan);
nbk_status nbk_quantize_cuda(const nbk_quantize_plan *plan, const nbk_launch_context *context);
nbk_status nbk_quantize_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_CONVERT_QUANTIZE_PLAN_H
