#include <inttypes.h>
#include <nibkern/kernels/moe/moe.h>
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/host/activation_check.h"
#include "cpp/kernels/matmul/plan.h"
#include "cpp/kernels/moe/cpu/experts.h"
#include "cpp/kernels/moe/request.h"

enum { FIRST_OPTIONS_SIZE = 80, MOST_CHOICES = 64, MOST_SHARED = 64 };

static nbk_status check_stacks(const char *op, const nbk_stack_desc *up,
                               const nbk_stack_desc *down) {
  if (down->matrices == 2)
    return NBK_FAIL(NBK_INVALID, op, "down is a gated stack; pack it as NBK_STACK_WHOLE");
  if (up->experts != down->experts) {
    return NBK_FAIL(NBK_INVALID, op, "up has %d experts and down %d; they must be equal",
                    up->experts, down->experts);
  }
  if (nbk_stack_rows(up) != nbk_stack_columns(down)) {
    return NBK_FAIL(NBK_INVALID, op,
                    "the matrices of up have %d rows, and those of down %d columns; they must be "
                    "equal",
                    nbk_stack_rows(up), nbk_stack_columns(down));
  }
  if (nbk_is_for_gpu(up) == nbk_is_for_gpu(down)) return NBK_OK;
  return NBK_FAIL(NBK_INVALID, op, "%s is for a GPU and %s for the CPU",
                  nbk_is_for_gpu(up) ? "up" : "down", nbk_is_for_gpu(up) ? "down" : "up");
}

// Also resolves an `all_experts` of 0.
static nbk_status check_ranges(const char *op, int32_t experts, nbk_moe_options *options) {
  const int32_t shared = options->shared_experts;
  if (shared < 0 || shared > nbk_min(experts, MOST_SHARED)) {
    return NBK_FAIL(NBK_INVALID, op,
                    "options->shared_experts is %d; it must be from 0 to %d, and the stacks have "
                    "%d experts",
                    shared, MOST_SHARED, experts);
  }
  if (options->shared_gate && shared == 0)
    return NBK_FAIL(NBK_INVALID, op, "there is an options->shared_gate, but no shared expert");
  const int32_t routed = experts - shared;
  if (routed > NBK_MOST_EXPERTS - MOST_SHARED) {
    return NBK_FAIL(NBK_TOO_LARGE, op, "the stacks have %d routed experts; the limit is %d", routed,
                    NBK_MOST_EXPERTS - MOST_SHARED);
  }
  if (options->first_expert < 0 || options->first_expert > INT32_MAX - routed) {
    return NBK_FAIL(NBK_INVALID, op, "options->first_expert is %d, and must be from 0 to %d",
                    options->first_expert, INT32_MAX - routed);
  }
  const int32_t end = options->first_expert + routed;
  if (options->all_experts == 0) options->all_experts = end;
  if (options->all_experts >= end) return NBK_OK;
  return NBK_FAIL(NBK_INVALID, op,
                  "options->all_experts is %d, but the stacks have %d routed experts from id %d on",
                  options->all_experts, routed, options->first_expert);
}

static nbk_status read_request(const char *op, const nbk_stack *up, const nbk_stack *down,
                               const nbk_moe_options *options, nbk_moe_request *self) {
  nbk_moe_options *known = &self->options;
  NBK_TRY(nbk_read_flagged(op, "options", options, FIRST_OPTIONS_SIZE, known, sizeof *known, 0));
  NBK_TRY(nbk_open_stack(op, "up", up, &self->up));
  NBK_TRY(nbk_open_stack(op, "down", down, &self->down));
  NBK_TRY(check_stacks(op, &self->up, &self->down));
  const bool is_gated = self->up.matrices == 2;
  NBK_TRY(
      nbk_check_activation(op, "options->activation", known->activation, is_gated, &known->limit));
  NBK_TRY(nbk_check_fused_epsilon(op, known->epsilon, known->norm));
  if (known->gate_bias && !is_gated)
    return NBK_FAIL(NBK_INVALID, op, "there is an options->gate_bias, but up is not a gated stack");
  return check_ranges(op, self->up.experts, known);
}

// All but the views and the faults.
static nbk_status begin_plan(const char *op, const nbk_moe_request *self, int64_t tokens,
                             int64_t choices, nbk_moe_plan *plan) {
  if (choices > MOST_CHOICES) {
    return NBK_FAIL(NBK_TOO_LARGE, op, "a token has %" PRId64 " choices; the limit is %d", choices,
                    MOST_CHOICES);
  }
  const nbk_moe_options *options = &self->options;
  *plan = (nbk_moe_plan){.tokens = tokens,
                         .choices = (int32_t)choices,
                         .routed = self->up.experts - options->shared_experts,
                         .shared = options->shared_experts,
                         .first_expert = options->first_expert,
                         .all_experts = options->all_experts,
                         .epsilon = options->epsilon,
                         .limit = options->limit,
                         .activation = options->activation};
  if (!nbk_is_for_gpu(&self->up)) return NBK_OK;
  plan->up = nbk_gpu_stack_of(&self->up);
  plan->down = nbk_gpu_stack_of(&self->down);
  return NBK_OK;
}

static uint64_t workspace_of(const nbk_moe_request *self, const nbk_moe_plan *plan) {
  if (plan->tokens == 0) return 0;
  return nbk_is_for_gpu(&self->up) ? nbk_moe_workspace_bytes(plan)
                                   : nbk_moe_cpu_workspace_bytes(plan, &self->up, &self->down);
}

nbk_status nbk_moe_workspace(uint64_t *bytes, int64_t tokens, int64_t choices, const nbk_stack *up,
                             const nbk_stack *down, const nbk_moe_options *options) {
  NBK_REQUIRE_POINTER(__func__, bytes);
  nbk_moe_request self;
  NBK_TRY(read_request(__func__, up, down, options, &self));
  if (tokens < 0 || choices < 0) {
    return NBK_FAIL(NBK_INVALID, __func__, "%s is %" PRId64 ", below 0",
                    tokens < 0 ? "tokens" : "choices", tokens < 0 ? tokens : choices);
  }
  nbk_moe_plan plan;
  // The workspace stops growing long before that.
  NBK_TRY(begin_plan(__func__, &self, nbk_min(tokens, INT32_MAX), choices, &plan));
  *bytes = workspace_of(&self, &plan);
  return NBK_OK;
}

static nbk_status add_options(nbk_operands *operands, const nbk_moe_request *self, int64_t tokens) {
  const nbk_moe_options *options = &self->options;
  const int64_t experts = self->up.experts;
  const struct {
    const nbk_view *view;
    const char *name;
    int32_t rank;
    int64_t shape[2];
  } views[] = {
      {options->gate_bias, "options->gate_bias", 2, {experts, nbk_stack_rows(&self->up)}},
      {options->up_bias, "options->up_bias", 2, {experts, nbk_stack_rows(&self->up)}},
      {options->down_bias, "options->down_bias", 2, {experts, nbk_stack_rows(&self->down)}},
      {options->residual, "options->residual", 2, {tokens, nbk_stack_rows(&self->down)}},
      {options->norm, "options->norm", 1, {nbk_stack_columns(&self->up)}},
      {options->shared_gate, "options->shared_gate", 1, {tokens}}};
  for (size_t i = 0; i < sizeof views / sizeof *views; ++i) {
    const nbk_role role = {.name = views[i].name,
                           .holds = NBK_HOLDS_FLOATS,
                           .rank = views[i].rank,
                           .shape = {views[i].shape[0], views[i].shape[1]}};
    if (views[i].view) NBK_TRY(nbk_add_operand(operands, views[i].view, role));
  }
  return NBK_OK;
}

static nbk_status add_routing(nbk_operands *operands, const nbk_view *ids, const nbk_view *weights,
                              int64_t tokens) {
  if (!ids)
    return weights ? NBK_FAIL(NBK_INVALID, operands->op, "ids is NULL, but weights is not")
                   : NBK_OK;
  NBK_TRY(nbk_add_operand(operands, ids,
                          (nbk_role){NULL, "ids", NBK_HOLDS_INDICES, 2, {tokens, -1}, false}));
  const nbk_role role = {NULL, "weights", NBK_HOLDS_FLOATS, 2, {tokens, ids->shape[1]}, false};
  return nbk_add_operand(operands, weights, role);
}

static nbk_status add_stack(nbk_operands *operands, const char *name, const nbk_stack_desc *stack,
                            nbk_dtype x) {
  NBK_TRY(nbk_check_x_format(operands->op, x, name, stack->like.layout.codes));
  return nbk_add_view(operands, name, &stack->like.buffer, false);
}

nbk_status nbk_add_moe_operands(nbk_operands *operands, const nbk_view *out, const nbk_view *x,
                                const nbk_stack *up, const nbk_stack *down,
                                const nbk_moe_options *options, nbk_moe_request *request) {
  NBK_TRY(read_request(operands->op, up, down, options, request));
  request->out = out;
  request->x = x;
  operands->needs_disjoint_ranges = true;
  NBK_TRY(nbk_add_operand(operands, x,
                          (nbk_role){NULL, "x", NBK_HOLDS_HALVES, 2, {-1, up->columns}, false}));
  const int64_t tokens = x->shape[0];
  NBK_TRY(nbk_add_operand(
      operands, out, (nbk_role){NULL, "out", NBK_HOLDS_FLOATS, 2, {tokens, down->rows}, true}));
  NBK_TRY(add_options(operands, request, tokens));
  NBK_TRY(add_stack(operands, "up", &request->up, x->dtype));
  NBK_TRY(add_stack(operands, "down", &request->down, x->dtype));
  nbk_allow_in_place(operands, "out", "options->residual");
  if (up->columns == down->rows) nbk_allow_in_place(operands, "out", "x");
  return NBK_OK;
}

nbk_status nbk_plan_moe(const nbk_operands *operands, const nbk_exec *exec,
                        const nbk_moe_request *request, const nbk_view *ids,
                        const nbk_view *weights, nbk_launch_context *context, nbk_moe_plan *plan) {
  NBK_TRY(begin_plan(operands->op, request, request->x->shape[0], ids ? ids->shape[1] : 0, plan));
  NBK_TRY(nbk_validate_operands(operands, exec, context));
  NBK_TRY(nbk_check_stack_home(context, "up", &request->up));
  if (plan->tokens == 0) return NBK_OK;
  NBK_TRY(nbk_check_workspace(operands, context, workspace_of(request, plan)));

  const nbk_moe_options *options = &request->options;
  plan->out = nbk_rows_of(request->out);
  plan->x = nbk_rows_of(request->x);
  plan->ids = nbk_rows_of(ids);
  plan->weights = nbk_rows_of(weights);
  plan->residual = nbk_rows_of(options->residual);
  plan->norm = nbk_rows_of(options->norm);
  plan->shared_gate = nbk_rows_of(options->shared_gate);
  plan->gate_bias = nbk_rows_of(options->gate_bias);
  plan->up_bias = nbk_rows_of(options->up_bias);
  plan->down_bias = nbk_rows_of(options->down_bias);
  return nbk_find_faults(context, &plan->faults);
}

nbk_status nbk_run_moe(const nbk_moe_request *request, const nbk_moe_plan *plan,
                       const nbk_launch_context *context) {
  return context->on_gpu ? nbk_moe_cuda(plan, context)
                         : nbk_moe_cpu(plan, &request->up, &request->down, context);
}

nbk_status nbk_moe(const nbk_exec *exec, const nbk_view *out, const nbk_view *x,
                   const nbk_view *ids, const nbk_view *weights, const nbk_stack *up,
                   const nbk_stack *down, const nbk_moe_options *options) {
  nbk_moe_request request;
  nbk_operands operands = {.op = __func__};
  NBK_TRY(nbk_add_moe_operands(&operands, out, x, up, down, options, &request));
  NBK_TRY(add_routing(&operands, ids, weights, x->shape[0]));
  nbk_launch_context context;
  nbk_moe_plan plan;
  NBK_TRY(nbk_plan_moe(&operands, exec, &request, ids, weights, &context, &plan));
  return plan.tokens == 0 ? NBK_OK : nbk_run_moe(&request, &plan, &context);
}
