// An append in its three steps, so that nbk_append_attention can put others between them.
#ifndef CPP_KERNELS_ATTENTION_KV_CACHE_APPEND_CALL_H
#define CPP_KERNELS_ATTENTION_KV_CACHE_APPEND_CALL_H

#include <nibkern/kernels/attention/kv_cache/append/append.h>

#include "cpp/kernels/attention/kv_cache/append/plan.h"

// Start with {.operands.op = "name"}. It has its own copies of the caller's structs, which
// `operands` points into.
typedef struct nbk_append_call {
  nbk_operands operands;
  nbk_cache caches[NBK_SIDES];
  nbk_rope rope;
  nbk_append_plan plan;
  nbk_launch_context context;
} nbk_append_call;

// Checks the arguments and makes the plan.
nbk_status nbk_plan_append(nbk_append_call *self, const nbk_exec *exec, const nbk_cache *k_cache,
                           const nbk_cache *v_cache, const nbk_view *k, const nbk_view *v,
                           const nbk_view *slots, const nbk_cache_append_options *options);

// Writes and launches nothing. On the CPU with no status word, it refuses a bad index.
nbk_status nbk_prepare_append(nbk_append_call *self);

nbk_status nbk_run_append(const nbk_append_call *self);

#endif  // CPP_KERNELS_ATTENTION_KV_CACHE_APPEND_CALL_H
