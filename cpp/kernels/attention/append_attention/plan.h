// A validated append and attention, both of which have tokens.
#ifndef CPP_KERNELS_ATTENTION_APPEND_ATTENTION_PLAN_H
#define CPP_KERNELS_ATTENTION_APPEND_ATTENTION_PLAN_H

#include "cpp/kernels/attention/kv_cache/append/plan.h"
#include "cpp/kernels/attention/plan.h"

NBK_BEGIN_C

typedef struct nbk_append_attention_plan {
  nbk_append_plan append;
  nbk_attention_plan attention;
  bool has_constant_cache;
  bool attends_q_out;  // Attention's q is exactly the append's q_out.
  // Something else that one part writes is memory of the other: `out` may be the append's k, say,
  // or V a view of K. That is sound only if the append ends before attention starts. Without it,
  // the parts have only each cache in common, and q_out if attends_q_out.
  bool has_other_aliases;
} nbk_append_attention_plan;

nbk_status nbk_append_attention_cuda(const nbk_append_attention_plan *plan,
                                     const nbk_launch_context *context);
nbk_status nbk_append_attention_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_ATTENTION_APPEND_ATTENTION_PLAN_H
