#include <inttypes.h>
#include <math.h>
#include <nibkern/kernels/moe/route/route.h>

#include "cpp/kernels/common/host/logits_check.h"
#include "cpp/kernels/moe/route/request.h"

enum {
  FIRST_OPTIONS_SIZE = 40,
  KNOWN_FLAGS = NBK_ROUTE_RENORMALIZE | NBK_ROUTE_GROUP_BEST_TWO | NBK_ROUTE_GIVEN_IDS
};

static nbk_status check_options(const char *op, const char *name,
                                const nbk_route_options *options) {
  if (options->score < NBK_ROUTE_SOFTMAX || options->score > NBK_ROUTE_SQRT_SOFTPLUS)
    return NBK_FAIL(NBK_INVALID, op, "%s->score is %d, which is no score", name, options->score);
  if (!isfinite(options->scale)) {
    return NBK_FAIL(NBK_INVALID, op, "%s->scale is %g; it must be finite", name,
                    (double)options->scale);
  }
  const bool has_groups = options->groups != 0 || options->kept_groups != 0;
  if (has_groups && (options->kept_groups < 1 || options->kept_groups > options->groups)) {
    return NBK_FAIL(NBK_INVALID, op, "%s->kept_groups is %d; the range is 1 to %s->groups, %d",
                    name, options->kept_groups, name, options->groups);
  }
  if (options->flags & NBK_ROUTE_GROUP_BEST_TWO && !has_groups)
    return NBK_FAIL(NBK_INVALID, op, "NBK_ROUTE_GROUP_BEST_TWO needs %s->groups", name);
  if (options->flags & NBK_ROUTE_GIVEN_IDS && (has_groups || options->selection_bias)) {
    return NBK_FAIL(NBK_INVALID, op, "NBK_ROUTE_GIVEN_IDS leaves no choice for %s->%s to make",
                    name, has_groups ? "groups" : "selection_bias");
  }
  return NBK_OK;
}

static nbk_status check_sizes(const char *op, int64_t experts, int64_t choices,
                              const nbk_route_options *options) {
  if (experts > NBK_ROUTE_MOST_EXPERTS || choices > NBK_ROUTE_MOST_CHOICES) {
    return NBK_FAIL(NBK_TOO_LARGE, op,
                    "logits has %" PRId64 " columns and ids %" PRId64 "; the limits are %d and %d",
                    experts, choices, NBK_ROUTE_MOST_EXPERTS, NBK_ROUTE_MOST_CHOICES);
  }
  if (experts == 0) return NBK_FAIL(NBK_INVALID, op, "logits has no columns to choose from");
  int64_t candidates = experts;
  if (options->groups > 0) {
    if (experts % options->groups != 0) {
      return NBK_FAIL(NBK_INVALID, op, "%" PRId64 " experts do not form %d equal groups", experts,
                      options->groups);
    }
    if (options->flags & NBK_ROUTE_GROUP_BEST_TWO && experts == options->groups)
      return NBK_FAIL(NBK_INVALID, op, "NBK_ROUTE_GROUP_BEST_TWO needs two experts in a group");
    candidates = experts / options->groups * options->kept_groups;
  }
  if (choices <= candidates || options->flags & NBK_ROUTE_GIVEN_IDS) return NBK_OK;
  return NBK_FAIL(NBK_INVALID, op,
                  "ids has %" PRId64 " columns, and only %" PRId64 " experts may be chosen",
                  choices, candidates);
}

static nbk_status add_vector(nbk_operands *operands, const char *owner, const char *name,
                             const nbk_view *view, int64_t experts) {
  if (!view) return NBK_OK;
  return nbk_add_operand(operands, view,
                         (nbk_role){owner, name, NBK_HOLDS_FLOATS, 1, {experts}, false});
}

static nbk_status check_token(const char *op, const nbk_route_plan *plan, int64_t token) {
  NBK_TRY(nbk_check_logits(op, &plan->logits, token, plan->experts));
  for (int32_t choice = 0; plan->has_given_ids && choice < plan->choices; ++choice) {
    const int64_t id = nbk_given_id(plan, token, choice);
    if (id < plan->experts) continue;
    return NBK_FAIL(NBK_INVALID, op,
                    "ids[%" PRId64 ", %d] is %" PRId64 ", and there are %d experts", token, choice,
                    id, plan->experts);
  }
  return NBK_OK;
}

nbk_status nbk_refuse_route_faults(const char *op, const char *name, const nbk_route_plan *plan) {
  for (int32_t expert = 0; plan->selection_bias.data && expert < plan->experts; ++expert) {
    if (isnan(nbk_float_in(&plan->selection_bias, 0, expert)))
      return NBK_FAIL(NBK_INVALID, op, "%s->selection_bias[%d] is NaN", name, expert);
  }
  for (int64_t token = 0; token < plan->tokens; ++token) NBK_TRY(check_token(op, plan, token));
  return NBK_OK;
}

nbk_status nbk_add_route_operands(nbk_operands *operands, const nbk_view *ids,
                                  const nbk_view *weights, const nbk_view *logits, int64_t tokens,
                                  const char *name, const nbk_route_options *options,
                                  nbk_route_plan *plan) {
  const char *op = operands->op;
  nbk_route_options known;
  NBK_TRY(
      nbk_read_flagged(op, name, options, FIRST_OPTIONS_SIZE, &known, sizeof known, KNOWN_FLAGS));
  NBK_TRY(check_options(op, name, &known));
  const bool has_given_ids = known.flags & NBK_ROUTE_GIVEN_IDS;
  NBK_TRY(nbk_add_operand(operands, logits,
                          (nbk_role){NULL, "logits", NBK_HOLDS_FLOATS, 2, {tokens, -1}, false}));
  tokens = logits->shape[0];
  const int64_t experts = logits->shape[1];
  NBK_TRY(nbk_add_operand(
      operands, ids, (nbk_role){NULL, "ids", NBK_HOLDS_INDICES, 2, {tokens, -1}, !has_given_ids}));
  const int64_t choices = ids->shape[1];
  NBK_TRY(check_sizes(op, experts, choices, &known));
  NBK_TRY(
      nbk_add_operand(operands, weights,
                      (nbk_role){NULL, "weights", NBK_HOLDS_FLOATS, 2, {tokens, choices}, true}));
  NBK_TRY(add_vector(operands, name, "selection_bias", known.selection_bias, experts));
  NBK_TRY(add_vector(operands, name, "expert_scales", known.expert_scales, experts));

  const bool drops_groups = known.kept_groups < known.groups;
  *plan = (nbk_route_plan){.logits = nbk_rows_of(logits),
                           .ids = nbk_rows_of(ids),
                           .weights = nbk_rows_of(weights),
                           .selection_bias = nbk_rows_of(known.selection_bias),
                           .expert_scales = nbk_rows_of(known.expert_scales),
                           .tokens = tokens,
                           .experts = (int32_t)experts,
                           .choices = (int32_t)choices,
                           .groups = drops_groups ? known.groups : 0,
                           .kept_groups = known.kept_groups,
                           .score = known.score,
                           .scale = known.scale == 0 ? 1 : known.scale,
                           .renormalises = known.flags & NBK_ROUTE_RENORMALIZE,
                           .sums_best_two = drops_groups && known.flags & NBK_ROUTE_GROUP_BEST_TWO,
                           .has_given_ids = has_given_ids};
  return NBK_OK;
}

nbk_status nbk_route(const nbk_exec *exec, const nbk_view *ids, const nbk_view *weights,
                     const nbk_view *logits, const nbk_route_options *options) {
  nbk_operands operands = {.op = __func__};
  nbk_route_plan plan;
  NBK_TRY(nbk_add_route_operands(&operands, ids, weights, logits, -1, "options", options, &plan));
  nbk_launch_context context;
  NBK_TRY(nbk_validate_operands(&operands, exec, &context));
  if (nbk_view_count(weights) == 0) return NBK_OK;
  NBK_TRY(nbk_find_faults(&context, &plan.faults));
  if (context.on_gpu) return nbk_route_cuda(&plan, &context);
  if (!plan.faults.word) NBK_TRY(nbk_refuse_route_faults(__func__, "options", &plan));
  nbk_route_cpu(&plan);
  return NBK_OK;
}
