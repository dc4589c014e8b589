#include <nibkern/kernels/attention/append_attention/append_attention.h>

#include "cpp/kernels/attention/append_attention/plan.h"
#include "cpp/kernels/attention/call.h"
#include "cpp/kernels/attention/kv_cache/append/call.h"
#include "cpp/kernels/common/cpu/float_mode.h"

// Whether the views are the same field of the two parts' copies of one cache.
static bool is_same_field(const nbk_view *a, const nbk_cache *of_a, const nbk_view *b,
                          const nbk_cache *of_b) {
  return (a == &of_a->data && b == &of_b->data) || (a == &of_a->scales && b == &of_b->scales) ||
         (a == &of_a->zero_points && b == &of_b->zero_points) ||
         (a == &of_a->tail && b == &of_b->tail);
}

// `q` is attention's, if it is the append's q_out.
static bool has_other_aliases(const nbk_append_call *append, const nbk_attention_call *attention,
                              const nbk_view *q) {
  const nbk_operands *first = &append->operands;
  const nbk_operands *second = &attention->operands;
  if (nbk_operand_in(first, attention->context.workspace, attention->context.workspace_bytes))
    return true;
  for (int i = 0; i < first->count; ++i) {
    const nbk_operand a = first->list[i];
    for (int j = 0; j < second->count; ++j) {
      const nbk_operand b = second->list[j];
      if (!first->is_written[i] && !second->is_written[j]) continue;
      if ((a.view == &append->rope.q_out && b.view == q) ||
          is_same_field(a.view, &append->caches[NBK_SIDE_K], b.view, &attention->k) ||
          is_same_field(a.view, &append->caches[NBK_SIDE_V], b.view, &attention->v))
        continue;
      if (nbk_may_share_elements(a.view, b.view)) return true;
    }
  }
  return false;
}

static bool is_q_out(const nbk_view *q, const nbk_view *q_out) {
  return nbk_view_is_present(q_out) && q->dtype == q_out->dtype && q->shape[0] == q_out->shape[0] &&
         q->shape[1] == q_out->shape[1] && q->shape[2] == q_out->shape[2] &&
         nbk_views_coincide(q, q_out);
}

static nbk_status run(nbk_append_call *append, nbk_attention_call *attention, const nbk_view *q) {
  const nbk_launch_context *context = &attention->context;
  if (append->context.on_gpu != context->on_gpu ||
      append->context.queue.device != context->queue.device) {
    return NBK_FAIL(NBK_INVALID, context->queue.op,
                    "k and q are on different devices; use nbk_copy");
  }
  NBK_TRY(nbk_prepare_append(append));
  NBK_TRY(nbk_prepare_attention(attention));
  if (!context->on_gpu || append->plan.tokens == 0 || attention->plan.tokens == 0) {
    NBK_TRY(nbk_run_append(append));
    return nbk_run_attention(attention);
  }
  const bool attends_q_out = is_q_out(q, &append->rope.q_out);
  const nbk_append_attention_plan plan = {
      .append = append->plan,
      .attention = attention->plan,
      .has_constant_cache = attention->options.flags & NBK_ATTENTION_CONSTANT_CACHE,
      .attends_q_out = attends_q_out,
      .has_other_aliases = has_other_aliases(append, attention, attends_q_out ? q : NULL)};
  return nbk_append_attention_cuda(&plan, context);
}

nbk_status nbk_append_attention(const nbk_exec *exec, const nbk_view *out, const nbk_cache *k_cache,
                                const nbk_cache *v_cache, const nbk_view *k, const nbk_view *v,
                                const nbk_view *slots, const nbk_view *q,
                                const nbk_page_table *table,
                                const nbk_cache_append_options *append_options,
                                const nbk_attention_options *attention_options) {
  nbk_append_call append = {.operands.op = __func__};
  nbk_attention_call attention = {.operands.op = __func__};
  const fenv_t callers = nbk_enter_default_mode();
  nbk_status status =
      nbk_plan_attention(&attention, exec, out, q, k_cache, v_cache, table, attention_options);
  if (status == NBK_OK)
    status =
        nbk_plan_append(&append, exec, k_cache, v ? v_cache : NULL, k, v, slots, append_options);
  if (status == NBK_OK) status = run(&append, &attention, q);
  fesetenv(&callers);
  return status;
}
