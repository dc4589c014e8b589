#include <inttypes.h>
#include <nibkern/kernels/recurrent/delta/delta.h>

#include "cpp/kernels/common/cpu/float_mode.h"
#include "cpp/kernels/recurrent/delta/plan.h"

enum { FIRST_OPTIONS_SIZE = 64 };

typedef struct call {
  nbk_operands operands;
  nbk_delta_rule_options options;
  nbk_delta_plan plan;
  int64_t tokens;
} call;

static nbk_status add_heads(call *self, const char *name, const nbk_view *view, int64_t heads,
                            int64_t size, bool is_written, nbk_matrices *matrices) {
  NBK_TRY(nbk_add_operand(
      &self->operands, view,
      (nbk_role){NULL, name, NBK_HOLDS_FLOATS, 3, {self->tokens, heads, size}, is_written}));
  *matrices = nbk_matrices_of(view, 0, 1, 2);
  return NBK_OK;
}

static nbk_status add_vector(call *self, const char *name, const nbk_view *view, int64_t length,
                             nbk_rows *rows) {
  NBK_TRY(nbk_add_operand(&self->operands, view,
                          (nbk_role){"options", name, NBK_HOLDS_FLOATS, 1, {length}, false}));
  *rows = nbk_rows_of(view);
  return NBK_OK;
}

static nbk_status check_heads(const char *op, const char *name, const nbk_view *view) {
  const int64_t heads = view->shape[1];
  const int64_t size = view->shape[2];
  if (heads >= 1 && heads <= NBK_MOST_DELTA_HEADS && size >= 1 && size <= NBK_LARGEST_DELTA_HEAD)
    return NBK_OK;
  return NBK_FAIL(NBK_UNSUPPORTED, op,
                  "%s has %" PRId64 " heads of %" PRId64 "; it must have 1 to %d heads of 1 to %d",
                  name, heads, size, NBK_MOST_DELTA_HEADS, NBK_LARGEST_DELTA_HEAD);
}

static nbk_status read_heads(call *self, const nbk_view *out, const nbk_view *q, const nbk_view *k,
                             const nbk_view *v) {
  const char *op = self->operands.op;
  nbk_delta_plan *plan = &self->plan;
  self->tokens = -1;
  NBK_TRY(add_heads(self, "q", q, -1, -1, false, &plan->q));
  NBK_TRY(check_heads(op, "q", q));
  self->tokens = q->shape[0];
  plan->k_heads = (int32_t)q->shape[1];
  plan->k_size = (int32_t)q->shape[2];
  NBK_TRY(add_heads(self, "k", k, plan->k_heads, plan->k_size, false, &plan->k));
  NBK_TRY(add_heads(self, "v", v, -1, -1, false, &plan->v));
  NBK_TRY(check_heads(op, "v", v));
  plan->v_heads = (int32_t)v->shape[1];
  plan->v_size = (int32_t)v->shape[2];
  if (k->dtype != q->dtype || v->dtype != q->dtype) {
    return NBK_FAIL(NBK_UNSUPPORTED, op, "q is %s, k is %s and v is %s; they must have one format",
                    nbk_dtype_name(q->dtype), nbk_dtype_name(k->dtype), nbk_dtype_name(v->dtype));
  }
  if (plan->v_heads % plan->k_heads) {
    return NBK_FAIL(NBK_INVALID, op, "v has %d heads, which is no multiple of k's %d",
                    plan->v_heads, plan->k_heads);
  }
  plan->gva_ratio = plan->v_heads / plan->k_heads;
  return add_heads(self, "out", out, plan->v_heads, plan->v_size, true, &plan->out);
}

// Makes a column of `rows`, which repeats along each row.
static nbk_rows as_column(nbk_rows rows) {
  return (nbk_rows){rows.data, rows.column_bytes, 0, rows.dtype, false};
}

static nbk_status read_gates(call *self, const nbk_view *a, const nbk_view *b) {
  nbk_operands *operands = &self->operands;
  const nbk_delta_rule_options *options = &self->options;
  nbk_delta_plan *plan = &self->plan;
  nbk_role of_head = {NULL, "b", NBK_HOLDS_FLOATS, 2, {self->tokens, plan->v_heads}, false};
  NBK_TRY(nbk_add_operand(operands, b, of_head));
  plan->b = nbk_rows_of(b);
  plan->has_channel_gates = a && a->rank == 3;
  if (plan->has_channel_gates) {
    NBK_TRY(add_heads(self, "a", a, plan->v_heads, plan->k_size, false, &plan->a));
  } else {
    of_head.name = "a";
    NBK_TRY(nbk_add_operand(operands, a, of_head));
    const nbk_rows rows = nbk_rows_of(a);
    plan->a = (nbk_matrices){as_column(rows), rows.row_bytes};
  }
  if (options->a_log)
    NBK_TRY(add_vector(self, "a_log", options->a_log, plan->v_heads, &plan->a_log));
  if (!options->dt_bias) return NBK_OK;
  if (!options->a_log)
    return NBK_FAIL(NBK_INVALID, operands->op, "options->dt_bias needs options->a_log");
  const int32_t rank = plan->has_channel_gates ? 2 : 1;
  NBK_TRY(nbk_add_operand(
      operands, options->dt_bias,
      (nbk_role){
          "options", "dt_bias", NBK_HOLDS_FLOATS, rank, {plan->v_heads, plan->k_size}, false}));
  plan->dt_bias = nbk_rows_of(options->dt_bias);
  if (rank == 1) plan->dt_bias = as_column(plan->dt_bias);
  return NBK_OK;
}

static nbk_status read_states(call *self, const nbk_view *states) {
  const char *op = self->operands.op;
  nbk_delta_plan *plan = &self->plan;
  NBK_TRY(nbk_add_operand(&self->operands, states,
                          (nbk_role){NULL,
                                     "states",
                                     NBK_HOLDS_ANY,
                                     4,
                                     {-1, plan->v_heads, plan->v_size, plan->k_size},
                                     true}));
  if (states->dtype != NBK_F32) {
    return NBK_FAIL(
        NBK_UNSUPPORTED, op,
        "states is %s, and must be f32, or results would depend on where a request is cut",
        nbk_dtype_name(states->dtype));
  }
  plan->states = nbk_matrices_of(states, 1, 2, 3);
  plan->slot_bytes = nbk_axis_bytes(states, 0);
  plan->states.rows.has_packets &= plan->slot_bytes % 16 == 0;
  if (!self->options.conv) return NBK_OK;
  NBK_TRY(nbk_read_conv(&self->operands, "options->conv", self->options.conv,
                        nbk_v_channel(plan, plan->v_heads), plan->q.rows.dtype, &plan->conv));
  if (plan->conv.slots == states->shape[0]) return NBK_OK;
  return NBK_FAIL(NBK_INVALID, op,
                  "options->conv->states has %" PRId64 " slots, and states has %" PRId64,
                  plan->conv.slots, states->shape[0]);
}

static nbk_status check_positive(const char *op, const char *name, float value) {
  if (value > 0 && isfinite(value)) return NBK_OK;
  return NBK_FAIL(NBK_INVALID, op, "options->%s is %g; it must be positive and finite", name,
                  (double)value);
}

static nbk_status read_norm(call *self) {
  const char *op = self->operands.op;
  const nbk_delta_rule_options *options = &self->options;
  nbk_delta_plan *plan = &self->plan;
  if (!options->norm && !options->z && !options->activation && options->epsilon == 0) return NBK_OK;
  if (!options->norm || !options->z) {
    return NBK_FAIL(NBK_INVALID, op, "options->%s is NULL, and the gated norm needs it",
                    options->z ? "norm" : "z");
  }
  if (options->activation != NBK_ACTIVATION_SILU && options->activation != NBK_ACTIVATION_SIGMOID) {
    return NBK_FAIL(
        NBK_UNSUPPORTED, op,
        "options->activation is %d, and must be NBK_ACTIVATION_SILU or NBK_ACTIVATION_SIGMOID",
        options->activation);
  }
  NBK_TRY(check_positive(op, "epsilon", options->epsilon));
  plan->gate = options->activation;
  plan->norm_epsilon = options->epsilon;
  NBK_TRY(add_vector(self, "norm", options->norm, plan->v_size, &plan->norm_weight));
  return add_heads(self, "options->z", options->z, plan->v_heads, plan->v_size, false, &plan->z);
}

static nbk_status run(const char *op, const nbk_exec *exec, const nbk_view *out,
                      const nbk_view *states, const nbk_view *q, const nbk_view *k,
                      const nbk_view *v, const nbk_view *a, const nbk_view *b,
                      const nbk_state_batch *batch, const nbk_delta_rule_options *options) {
  call self = {.operands.op = op};
  nbk_delta_plan *plan = &self.plan;
  NBK_TRY(nbk_read_flagged(op, "options", options, FIRST_OPTIONS_SIZE, &self.options,
                           sizeof self.options, NBK_DELTA_CONSTANT_STATES));
  if (self.options.reserved) return NBK_FAIL(NBK_INVALID, op, "options->reserved must be 0");
  NBK_TRY(read_heads(&self, out, q, k, v));
  plan->scale = self.options.scale == 0 ? 1.0F / sqrtf((float)plan->k_size) : self.options.scale;
  NBK_TRY(check_positive(op, "scale", plan->scale));
  NBK_TRY(read_gates(&self, a, b));
  NBK_TRY(read_states(&self, states));
  NBK_TRY(read_norm(&self));
  NBK_TRY(nbk_read_state_batch(&self.operands, batch, self.tokens, states->shape[0], &plan->batch));
  nbk_launch_context context;
  NBK_TRY(nbk_validate_operands(&self.operands, exec, &context));
  if (self.tokens == 0) return NBK_OK;

  // With no overlap, loading the states first only delays the other loads.
  plan->has_constant_states = context.overlap && (self.options.flags & NBK_DELTA_CONSTANT_STATES);
  NBK_TRY(nbk_watch_batch(&context, &plan->batch));
  if (context.on_gpu) return nbk_delta_cuda(plan, &context);
  nbk_delta_cpu(plan);
  return NBK_OK;
}

// The scale is worked out on the host, so the caller's rounding mode could reach a GPU's bits too.
nbk_status nbk_delta_rule(const nbk_exec *exec, const nbk_view *out, const nbk_view *states,
                          const nbk_view *q, const nbk_view *k, const nbk_view *v,
                          const nbk_view *a, const nbk_view *b, const nbk_state_batch *batch,
                          const nbk_delta_rule_options *options) {
  const fenv_t callers = nbk_enter_default_mode();
  const nbk_status status = run(__func__, exec, out, states, q, k, v, a, b, batch, options);
  fesetenv(&callers);
  return status;
}
