#include "cpp/kernels/common/cpu/float_mode.h"
#include "cpp/kernels/sampling/sample/draw.h"
#include "cpp/kernels/sampling/verify_drafts/plan.h"

typedef struct filtered {
  const nbk_verify_drafts_plan *plan;
  int64_t row;
  nbk_softmax target;
  nbk_softmax proposal;
  float ratio;  // 0 leaves the target's own masses.
} filtered;

static uint64_t proposed_mass(const void *state, int32_t token) {
  const filtered *self = state;
  return nbk_proposed_mass(self->plan, &self->proposal,
                           nbk_float_in(&self->plan->proposal.values, self->row, token));
}

static uint64_t residual_mass(const void *state, int32_t token) {
  const filtered *self = state;
  const uint64_t mass =
      nbk_mass_of(&self->target, nbk_float_in(&self->plan->sample.logits.values, self->row, token));
  if (mass == 0 || self->ratio == 0) return mass;
  return nbk_residual_mass(mass, proposed_mass(state, token), self->ratio);
}

static int32_t choose(const nbk_verify_drafts_plan *plan, int64_t row) {
  const nbk_logits *logits = &plan->sample.logits;
  const nbk_settings settings = nbk_read_settings(&plan->sample, row);
  const uint64_t best = nbk_best_rank_cpu(logits, row);
  float peak = nbk_logit_of_rank(best);
  if (nbk_is_greedy(&settings, peak)) return nbk_token_of(best);
  filtered self = {plan, row, nbk_filter_cpu(logits, row, &settings, peak), nbk_no_softmax(), 0};
  const nbk_masses masses = {residual_mass, &self, logits->vocabulary};

  const int32_t draft = nbk_draft_of(plan, row);
  uint64_t proposed_total = 0;
  if (draft >= 0 && plan->proposal.values.data) {
    peak = nbk_logit_of_rank(nbk_best_rank_cpu(&plan->proposal, row));
    if (!plan->has_probs && peak > -INFINITY)
      self.proposal = nbk_filter_cpu(&plan->proposal, row, &settings, peak);
    proposed_total = nbk_total_mass((nbk_masses){proposed_mass, &self, logits->vocabulary});
  }
  if (proposed_total == 0) return nbk_draw_cpu(masses, nbk_bits_of_draw(&settings));

  const float ratio = nbk_ratio_of(nbk_total_mass(masses), proposed_total);
  if (nbk_accepts(&settings, residual_mass(&self, draft), proposed_mass(&self, draft), ratio))
    return draft;
  self.ratio = ratio;
  const int32_t token = nbk_draw_cpu(masses, nbk_bits_of_residual(&settings));
  self.ratio = 0;
  return token >= 0 ? token : nbk_draw_cpu(masses, nbk_bits_of_residual(&settings));
}

static int64_t count_tokens(const nbk_verify_drafts_plan *plan, int64_t request) {
  const nbk_request_rows rows = nbk_rows_of_request(plan, request);
  if (!nbk_are_sound(plan, rows)) {
    nbk_report_fault(plan->sample.logits.faults, NBK_BAD_QUERY_START);
    return 0;
  }
  for (int64_t row = rows.start; row < rows.end; ++row) {
    if (nbk_ends_at(plan, rows, row)) return row + 1 - rows.start;
  }
  return 0;
}

void nbk_verify_drafts_cpu(const nbk_verify_drafts_plan *plan) {
  const fenv_t callers = nbk_enter_default_mode();
  for (int64_t row = 0; row < plan->sample.logits.rows; ++row) {
    nbk_check_draft(plan, row);
    nbk_set_index_in(&plan->sample.out, 0, row, choose(plan, row));
  }
  for (int64_t request = 0; request < plan->batch; ++request)
    nbk_set_index_in(&plan->counts, 0, request, count_tokens(plan, request));
  fesetenv(&callers);
}
