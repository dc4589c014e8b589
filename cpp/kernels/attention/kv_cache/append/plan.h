// A validated append that has tokens, as both back ends take it.
#ifndef CPP_KERNELS_ATTENTION_KV_CACHE_APPEND_PLAN_H
#define CPP_KERNELS_ATTENTION_KV_CACHE_APPEND_PLAN_H

#include "cpp/kernels/attention/kv_cache/append/head_norm.h"
#include "cpp/kernels/common/host/cache_layout.h"
#include "cpp/kernels/common/math/rope.h"

NBK_BEGIN_C

enum { NBK_SIDE_K, NBK_SIDE_V, NBK_SIDES };

typedef struct nbk_append_side {
  nbk_strided in;
  nbk_cache_layout cache;
  float lowest_code;  // These four are as in nbk_quantizer.
  float highest_code;
  float least_scale;
  float greatest_scale;
} nbk_append_side;

typedef struct nbk_append_plan {
  nbk_strided slots;
  int64_t tokens;
  int64_t capacity;  // In slots.
  nbk_faults faults;
  bool has_constant_indices;
  nbk_append_side sides[NBK_SIDES];  // An absent side has no heads.
  nbk_rotation rope;
  nbk_head_norm q_norm;
  nbk_head_norm norms[NBK_SIDES];
} nbk_append_plan;

void nbk_append_cpu(const nbk_append_plan *plan);
nbk_status nbk_append_cuda(const nbk_append_plan *plan, const nbk_launch_context *context);
nbk_status nbk_append_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_ATTENTION_KV_CACHE_APPEND_PLAN_H
