#include <inttypes.h>
#include <nibkern/kernels/attention/attention.h>

#include "cpp/kernels/attention/call.h"
#include "cpp/kernels/attention/split.h"
#include "cpp/kernels/common/cpu/float_mode.h"

enum {
  FIRST_OPTIONS_SIZE = 64,
  KNOWN_FLAGS = NBK_ATTENTION_LSE_BASE_2 | NBK_ATTENTION_NOT_CAUSAL | NBK_ATTENTION_CONSTANT_TABLE |
                NBK_ATTENTION_CONSTANT_CACHE,
  HEAD_UNIT = 8,
  MOST_MASK_WORDS = NBK_MOST_ATTENDED / 32,
};

typedef nbk_attention_call call;

static nbk_status check_limit(const char *op, const char *what, int64_t count, int64_t limit) {
  if (count <= limit) return NBK_OK;
  return NBK_FAIL(NBK_TOO_LARGE, op, "%s is %" PRId64 "; the limit is %" PRId64, what, count,
                  limit);
}

static nbk_status check_head_size(const char *op, const char *name, const nbk_cache_layout *cache,
                                  int largest) {
  if (cache->head_size % HEAD_UNIT == 0 && cache->head_size <= largest) return NBK_OK;
  return NBK_FAIL(NBK_UNSUPPORTED, op,
                  "%s->data has heads of %" PRId64 "%s, which must be a multiple of 8 up to %d",
                  name, cache->head_size, nbk_cache_has_tail(cache) ? " with its tail" : "",
                  largest);
}

static nbk_status read_caches(call *self, const nbk_cache *k, const nbk_cache *v,
                              const nbk_page_table *table) {
  const char *op = self->operands.op;
  nbk_attention_plan *plan = &self->plan;
  NBK_TRY(nbk_read_cache(&self->operands, "k_cache", k, false, &self->k, &plan->k));
  NBK_TRY(nbk_read_v_cache(&self->operands, "v_cache", v, false, &self->v, &plan->v));
  NBK_TRY(check_head_size(op, "k_cache", &plan->k, NBK_LARGEST_KEY));
  NBK_TRY(check_head_size(op, "v_cache", &plan->v, NBK_LARGEST_VALUE));
  if (plan->k.pages != plan->v.pages || plan->k.page_size != plan->v.page_size ||
      plan->k.heads != plan->v.heads) {
    return NBK_FAIL(NBK_INVALID, op,
                    "k_cache->data has shape %s and v_cache->data %s; they must agree in pages, "
                    "page size and heads",
                    nbk_list_text(self->k.data.shape, 4).text,
                    nbk_list_text(self->v.data.shape, 4).text);
  }
  NBK_TRY(check_limit(op, "the number of pages", plan->k.pages, INT32_MAX));
  NBK_TRY(
      nbk_read_page_table(&self->operands, table, plan->k.page_size, &self->table, &plan->table));
  return check_limit(op, "the batch", plan->table.batch, NBK_MOST_ATTENDED);
}

static nbk_status read_queries(call *self, const nbk_view *q) {
  const char *op = self->operands.op;
  nbk_attention_plan *plan = &self->plan;
  const nbk_role role = {NULL, "q", NBK_HOLDS_HALVES, 3, {-1, -1, plan->k.head_size}, false};
  NBK_TRY(nbk_add_operand(&self->operands, q, role));
  if (q->shape[1] == 0 || q->shape[1] % plan->k.heads != 0) {
    return NBK_FAIL(NBK_INVALID, op,
                    "q has %" PRId64
                    " heads, and must have a positive multiple of the caches' %" PRId64,
                    q->shape[1], plan->k.heads);
  }
  NBK_TRY(check_limit(op, "q's tokens * heads", nbk_max(q->shape[0], 1) * q->shape[1],
                      NBK_MOST_ATTENDED));
  plan->q = nbk_strided_of(q);
  plan->tokens = (int32_t)q->shape[0];
  plan->query_heads = (int32_t)q->shape[1];
  plan->gqa_ratio = (int32_t)(q->shape[1] / plan->k.heads);
  plan->short_segments_end = nbk_short_segments_end(plan->v.head_size, plan->gqa_ratio);
  return NBK_OK;
}

static nbk_status check_setting(const char *op, const char *name, double value) {
  if (value >= 0 && isfinite(value)) return NBK_OK;
  return NBK_FAIL(NBK_INVALID, op, "options->%s is %g, and must be finite and not negative", name,
                  value);
}

static nbk_status read_settings(call *self) {
  const char *op = self->operands.op;
  const nbk_attention_options *options = &self->options;
  nbk_attention_plan *plan = &self->plan;
  NBK_TRY(check_setting(op, "window", (double)options->window));
  NBK_TRY(check_setting(op, "max_length", (double)options->max_length));
  NBK_TRY(check_setting(op, "scale", options->scale));
  NBK_TRY(check_setting(op, "soft_cap", options->soft_cap));
  if (options->soft_cap != 0 && (options->soft_cap < 1e-30F || options->soft_cap > 1e30F)) {
    return NBK_FAIL(NBK_UNSUPPORTED, op,
                    "options->soft_cap is %g, and must be from 1e-30 to 1e30, or 0 for none",
                    options->soft_cap);
  }
  NBK_TRY(check_limit(op, "options->max_length", options->max_length, NBK_MOST_ATTENDED));
  plan->is_causal = !(options->flags & NBK_ATTENTION_NOT_CAUSAL);
  plan->is_base_2 = options->flags & NBK_ATTENTION_LSE_BASE_2;
  plan->is_table_constant = options->flags & NBK_ATTENTION_CONSTANT_TABLE;
  if (!plan->is_causal && (options->mask || options->slopes)) {
    return NBK_FAIL(NBK_UNSUPPORTED, op, "options->%s needs causal attention",
                    options->mask ? "mask" : "slopes");
  }
  const int64_t room = plan->table.entries * plan->k.page_size;
  plan->longest =
      (int32_t)nbk_min(room, options->max_length ? options->max_length : NBK_MOST_ATTENDED);
  plan->sliding_window =
      (int32_t)nbk_min(options->window ? options->window : INT64_MAX, NBK_MOST_ATTENDED);
  plan->scale = options->scale ? options->scale : (float)(1 / sqrt((double)plan->k.head_size));
  plan->soft_cap = options->soft_cap;
  return NBK_OK;
}

static nbk_status add_list(call *self, const char *name, const nbk_view *view, nbk_holds holds,
                           int64_t count, nbk_strided *list) {
  if (!view) return NBK_OK;
  NBK_TRY(nbk_add_operand(&self->operands, view,
                          (nbk_role){"options", name, holds, 1, {count}, false}));
  *list = nbk_strided_of(view);
  return NBK_OK;
}

static nbk_status read_mask(call *self) {
  const nbk_view *mask = self->options.mask;
  if (!mask) return NBK_OK;
  const nbk_role role = {"options", "mask", NBK_HOLDS_ANY, 2, {self->plan.tokens, -1}, false};
  NBK_TRY(nbk_add_operand(&self->operands, mask, role));
  if (mask->dtype != NBK_I32 && mask->dtype != NBK_U32) {
    return NBK_FAIL(NBK_UNSUPPORTED, self->operands.op,
                    "options->mask is %s, and must be i32 or u32", nbk_dtype_name(mask->dtype));
  }
  self->plan.mask_words = (int32_t)nbk_min(mask->shape[1], MOST_MASK_WORDS);
  if (self->plan.mask_words > 0) self->plan.mask = nbk_strided_of(mask);
  return NBK_OK;
}

static nbk_status read_options(call *self, const nbk_attention_options *given) {
  const nbk_attention_options *options = &self->options;
  nbk_attention_plan *plan = &self->plan;
  NBK_TRY(nbk_read_flagged(self->operands.op, "options", given, FIRST_OPTIONS_SIZE, &self->options,
                           sizeof self->options, KNOWN_FLAGS));
  NBK_TRY(read_settings(self));
  NBK_TRY(read_mask(self));
  NBK_TRY(add_list(self, "query_starts", options->query_starts, NBK_HOLDS_INDICES,
                   plan->table.batch + 1, &plan->query_starts));
  NBK_TRY(
      add_list(self, "sinks", options->sinks, NBK_HOLDS_FLOATS, plan->query_heads, &plan->sinks));
  return add_list(self, "slopes", options->slopes, NBK_HOLDS_FLOATS, plan->query_heads,
                  &plan->slopes);
}

static nbk_status read_inputs(call *self, const nbk_view *q, const nbk_cache *k, const nbk_cache *v,
                              const nbk_page_table *table, const nbk_attention_options *options) {
  NBK_TRY(read_caches(self, k, v, table));
  NBK_TRY(read_queries(self, q));
  NBK_TRY(read_options(self, options));
  nbk_attention_plan *plan = &self->plan;
  const int64_t batch = plan->table.batch;
  if (self->options.query_starts) return NBK_OK;
  plan->tokens_each = batch ? (int32_t)(plan->tokens / batch) : 0;
  if (plan->tokens_each * batch == plan->tokens) return NBK_OK;
  return NBK_FAIL(NBK_INVALID, self->operands.op,
                  "q has %d tokens, which %" PRId64
                  " requests cannot share equally; give options->query_starts",
                  plan->tokens, batch);
}

static nbk_status read_outputs(call *self, const nbk_view *out) {
  nbk_attention_plan *plan = &self->plan;
  nbk_role role = {
      NULL, "out", NBK_HOLDS_FLOATS, 3, {plan->tokens, plan->query_heads, plan->v.head_size}, true};
  NBK_TRY(nbk_add_operand(&self->operands, out, role));
  plan->out = nbk_strided_of(out);
  const nbk_view *gate = self->options.gate;
  if (gate) {
    role.owner = "options";
    role.name = "gate";
    role.is_written = false;
    NBK_TRY(nbk_add_operand(&self->operands, gate, role));
    plan->gate = nbk_strided_of(gate);
  }
  const nbk_view *lse = self->options.lse;
  if (!lse) return NBK_OK;
  role = (nbk_role){"options", "lse", NBK_HOLDS_F32, 2, {plan->tokens, plan->query_heads}, true};
  NBK_TRY(nbk_add_operand(&self->operands, lse, role));
  plan->lse = nbk_strided_of(lse);
  return NBK_OK;
}

nbk_status nbk_attention_workspace(uint64_t *bytes, const nbk_view *q, const nbk_cache *k_cache,
                                   const nbk_cache *v_cache, const nbk_page_table *table,
                                   const nbk_attention_options *options) {
  if (!bytes) return NBK_FAIL(NBK_INVALID, __func__, "bytes is NULL");
  call self = {.operands.op = __func__};
  NBK_TRY(read_inputs(&self, q, k_cache, v_cache, table, options));
  nbk_launch_context context;
  NBK_TRY(nbk_validate_operands(&self.operands, NULL, &context));
  *bytes = context.on_gpu ? nbk_attention_workspace_bytes(&self.plan) : 0;
  return NBK_OK;
}

static nbk_status check_indices(const char *op, const nbk_attention_plan *plan) {
  const nbk_table_layout *table = &plan->table;
  for (int32_t index = 0; index < table->batch; ++index) {
    const nbk_queries queries = nbk_find_queries(plan, index);
    if (queries.is_bad) {
      return NBK_FAIL(NBK_INVALID, op,
                      "options->query_starts gives request %d the tokens from %" PRId64
                      " up to %" PRId64 ", and q has %d",
                      index, nbk_load_index(&plan->query_starts, 0, index),
                      nbk_load_index(&plan->query_starts, 0, index + 1), plan->tokens);
    }
    const nbk_request request = nbk_find_request(table, plan->k.page_size, plan->longest, index);
    NBK_TRY(nbk_check_request(op, table, plan->k.page_size, plan->longest, request));
    if (queries.count == 0) continue;
    const int32_t first_seen =
        nbk_sliding_window_start(plan, (int32_t)request.length - queries.count);
    NBK_TRY(nbk_check_pages(op, table, &plan->k, request, first_seen));
  }
  return NBK_OK;
}

// Any size will do. The kernels get no more than they ask for, since the rest may hold operands.
static nbk_status take_workspace(call *self) {
  nbk_launch_context *context = &self->context;
  const uint64_t wanted = nbk_attention_workspace_bytes(&self->plan);
  if (context->workspace_bytes > wanted) context->workspace_bytes = wanted;
  return nbk_check_workspace(&self->operands, context, context->workspace_bytes);
}

nbk_status nbk_plan_attention(call *self, const nbk_exec *exec, const nbk_view *out,
                              const nbk_view *q, const nbk_cache *k_cache, const nbk_cache *v_cache,
                              const nbk_page_table *table, const nbk_attention_options *options) {
  NBK_TRY(read_inputs(self, q, k_cache, v_cache, table, options));
  NBK_TRY(read_outputs(self, out));
  return nbk_validate_operands(&self->operands, exec, &self->context);
}

nbk_status nbk_prepare_attention(call *self) {
  if (self->plan.tokens == 0) return NBK_OK;
  if (self->context.on_gpu) NBK_TRY(take_workspace(self));
  NBK_TRY(nbk_find_faults(&self->context, &self->plan.table.faults));
  if (self->context.on_gpu || self->plan.table.faults.word) return NBK_OK;
  return check_indices(self->operands.op, &self->plan);
}

nbk_status nbk_run_attention(const call *self) {
  if (self->plan.tokens == 0) return NBK_OK;
  if (self->context.on_gpu) return nbk_attention_cuda(&self->plan, &self->context);
  nbk_attention_cpu(&self->plan);
  return NBK_OK;
}

nbk_status nbk_attention(const nbk_exec *exec, const nbk_view *out, const nbk_view *q,
                         const nbk_cache *k_cache, const nbk_cache *v_cache,
                         const nbk_page_table *table, const nbk_attention_options *options) {
  call self = {.operands.op = __func__};
  const fenv_t callers = nbk_enter_default_mode();
  nbk_status status = nbk_plan_attention(&self, exec, out, q, k_cache, v_cache, table, options);
  if (status == NBK_OK) status = nbk_prepare_attention(&self);
  if (status == NBK_OK) status = nbk_run_attention(&self);
  fesetenv(&callers);
  return status;
}
