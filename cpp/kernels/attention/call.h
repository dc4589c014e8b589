// An attention call in its three steps, so that nbk_append_attention can put others between them.
#ifndef CPP_KERNELS_ATTENTION_CALL_H
#define CPP_KERNELS_ATTENTION_CALL_H

#include <nibkern/kernels/attention/attention.h>

#include "cpp/kernels/attention/plan.h"

// Start with {.operands.op = "name"}. It has its own copies of the caller's structs, which
// `operands` points into.
typedef struct nbk_attention_call {
  nbk_operands operands;
  nbk_cache k;
  nbk_cache v;
  nbk_page_table table;
  nbk_attention_options options;
  nbk_attention_plan plan;
  nbk_launch_context context;
} nbk_attention_call;

// Checks the arguments and makes the plan. The thread must be in the default floating-point mode:
// the scales are worked out here, so its rounding could reach a GPU's bits too.
nbk_status nbk_plan_attention(nbk_attention_call *self, const nbk_exec *exec, const nbk_view *out,
                              const nbk_view *q, const nbk_cache *k_cache, const nbk_cache *v_cache,
                              const nbk_page_table *table, const nbk_attention_options *options);

// Writes and launches nothing, and refuses what is left: a bad workspace, or on the CPU with no
// status word a bad index.
nbk_status nbk_prepare_attention(nbk_attention_call *self);

nbk_status nbk_run_attention(const nbk_attention_call *self);

#endif  // CPP_KERNELS_ATTENTION_CALL_H
