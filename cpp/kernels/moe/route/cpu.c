#include "cpp/kernels/common/cpu/float_mode.h"
#include "cpp/kernels/moe/route/steps.h"

// One token.
typedef struct routing {
  float logits[NBK_ROUTE_MOST_EXPERTS];
  float peak;
  float divisor;                        // Of a softmax over the row, or else 1.
  int32_t ids[NBK_ROUTE_MOST_CHOICES];  // -1 for padding.
} routing;

static float read_tamed(const nbk_route_plan *plan, const nbk_rows *rows, int64_t row,
                        int32_t expert) {
  const float value = nbk_float_in(rows, row, expert);
  if (isnan(value)) nbk_report_fault(plan->faults, NBK_NAN_LOGIT);
  return nbk_tamed(value);
}

static void read_logits(const nbk_route_plan *plan, int64_t token, routing *self) {
  self->peak = -INFINITY;
  for (int32_t expert = 0; expert < plan->experts; ++expert) {
    self->logits[expert] = read_tamed(plan, &plan->logits, token, expert);
    self->peak = fmaxf(self->peak, self->logits[expert]);
  }
  if (self->peak == -INFINITY) nbk_report_fault(plan->faults, NBK_NO_LOGIT);
  self->divisor = 1;
  if (!nbk_needs_row_sum(plan)) return;
  double sum = 0;
  for (int32_t expert = 0; expert < plan->experts; ++expert)
    sum += nbk_route_score_of(plan->score, self->logits[expert], self->peak);
  self->divisor = nbk_route_divisor((float)sum);
}

// What an expert brings to the choice.
static float merit_of(const nbk_route_plan *plan, const routing *self, int32_t expert) {
  const float logit = self->logits[expert];
  if (!nbk_chooses_by_scores(plan)) return logit;
  const nbk_rows *biases = &plan->selection_bias;
  const float bias = biases->data ? read_tamed(plan, biases, 0, expert) : 0;
  if (logit == -INFINITY) return logit;
  return nbk_route_score_of(plan->score, logit, self->peak) / self->divisor + bias;
}

static void drop_groups(const nbk_route_plan *plan, const float *merits, uint32_t *keys) {
  const int32_t size = plan->experts / plan->groups;
  uint32_t group_keys[NBK_ROUTE_MOST_EXPERTS];
  for (int32_t group = 0; group < plan->groups; ++group) {
    nbk_best_two best = {-INFINITY, -INFINITY};
    for (int32_t i = 0; i < size; ++i) best = nbk_with_candidate(best, merits[group * size + i]);
    group_keys[group] = nbk_group_key(plan, best);
  }
  for (int32_t group = 0; group < plan->groups; ++group) {
    if (nbk_keeps_group(plan, group_keys, group)) continue;
    for (int32_t i = 0; i < size; ++i) keys[group * size + i] = NBK_NO_KEY;
  }
}

static void choose_ids(const nbk_route_plan *plan, int64_t token, routing *self) {
  float merits[NBK_ROUTE_MOST_EXPERTS] = {0};
  uint32_t keys[NBK_ROUTE_MOST_EXPERTS];
  for (int32_t expert = 0; expert < plan->experts; ++expert) {
    merits[expert] = merit_of(plan, self, expert);
    keys[expert] = nbk_key_of(plan->selection_bias.data ? merits[expert] : self->logits[expert]);
  }
  if (plan->groups > 0) drop_groups(plan, merits, keys);
  for (int32_t choice = 0; choice < plan->choices; ++choice) {
    int32_t best = 0;
    for (int32_t expert = 1; expert < plan->experts; ++expert)
      best = keys[expert] > keys[best] ? expert : best;
    keys[best] = NBK_NO_KEY;
    self->ids[choice] = best;
    nbk_write_bits(nbk_address_in(&plan->ids, token, choice), 0, nbk_id_bits(plan), (uint64_t)best);
  }
}

static void read_ids(const nbk_route_plan *plan, int64_t token, routing *self) {
  for (int32_t choice = 0; choice < plan->choices; ++choice) {
    const int64_t id = nbk_given_id(plan, token, choice);
    if (id >= plan->experts) nbk_report_fault(plan->faults, NBK_BAD_EXPERT);
    self->ids[choice] = id >= 0 && id < plan->experts ? (int32_t)id : -1;
  }
}

static void write_weights(const nbk_route_plan *plan, int64_t token, const routing *self) {
  float logits[NBK_ROUTE_MOST_CHOICES];
  float peak = plan->renormalises ? -INFINITY : self->peak;
  for (int32_t choice = 0; choice < plan->choices; ++choice) {
    logits[choice] = self->ids[choice] < 0 ? -INFINITY : self->logits[self->ids[choice]];
    peak = fmaxf(peak, logits[choice]);
  }
  double sum = 0;
  for (int32_t choice = 0; choice < plan->choices; ++choice)
    sum += nbk_route_score_of(plan->score, logits[choice], peak);
  const float divisor = plan->renormalises ? nbk_route_divisor((float)sum) : self->divisor;
  for (int32_t choice = 0; choice < plan->choices; ++choice) {
    float weight = nbk_route_score_of(plan->score, logits[choice], peak) / divisor * plan->scale;
    if (plan->expert_scales.data && self->ids[choice] >= 0)
      weight *= nbk_float_in(&plan->expert_scales, 0, self->ids[choice]);
    nbk_set_float_in(&plan->weights, token, choice, weight, NBK_OVERFLOW_NONFINITE);
  }
}

void nbk_route_cpu(const nbk_route_plan *plan) {
  const fenv_t callers = nbk_enter_default_mode();
  routing self = {0};
  for (int64_t token = 0; token < plan->tokens; ++token) {
    read_logits(plan, token, &self);
    (plan->has_given_ids ? read_ids : choose_ids)(plan, token, &self);
    write_weights(plan, token, &self);
  }
  fesetenv(&callers);
}
