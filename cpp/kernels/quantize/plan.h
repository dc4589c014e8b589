// A validated quantization that has elements, as both back ends take it.
#ifndef CPP_KERNELS_QUANTIZE_PLAN_H
#define CPP_KERNELS_QUANTIZE_PLAN_H

#include "cpp/kernels/quantized/values.h"

NBK_BEGIN_C

// The lowest and highest of some values and 0. A NaN among them stays in both.
typedef struct nbk_range {
  float low;
  float high;
} nbk_range;

// What one block of a GPU learns about its share of a large group.
typedef struct nbk_share {
  nbk_range range;
  uint64_t weight;
} nbk_share;

typedef struct nbk_quantize_plan {
  nbk_quantized_layout layout;
  bool computes_scales;
  bool computes_tensor_scale;
  bool rounds_up;
  float lowest_code;
  float highest_code;  // With the half of NBK_SCALE_FULL_RANGE.
  float least_scale;
  float greatest_scale;
  // Codes are consecutive for this many elements, and sub-byte ones start a byte after each such
  // run.
  int64_t run;
  nbk_share *shares;  // The workspace.
} nbk_quantize_plan;

// Into how many shares a GPU cuts a group of this size. One needs no workspace.
int64_t nbk_quantize_shares(int64_t group_size);

void nbk_quantize_cpu(const nbk_quantize_plan *plan);
nbk_status nbk_quantize_cuda(const nbk_quantize_plan *plan, const nbk_site *site);
nbk_status nbk_quantize_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_QUANTIZE_PLAN_H
