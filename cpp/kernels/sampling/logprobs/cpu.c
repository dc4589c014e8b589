#include "cpp/kernels/common/cpu/float_mode.h"
#include "cpp/kernels/sampling/logprobs/plan.h"

// The logits above the cut, and then the first of those at it.
static void write_top(const nbk_logprobs_plan *plan, int64_t row, const nbk_log_softmax *softmax) {
  const nbk_logits *logits = &plan->logits;
  nbk_softmax kept = {softmax->peak, 1, -FLT_MAX};
  const bool has_enough =
      kept.peak > -INFINITY && nbk_cut_cpu(logits, row, (nbk_cut){.top_k = plan->top}, &kept);
  const uint32_t cut = nbk_key_of(has_enough ? kept.least : -INFINITY);
  uint64_t ranks[NBK_MOST_TOP_TOKENS] = {0};
  int count = 0;
  for (int takes_ties = 0; takes_ties < 2; ++takes_ties) {
    for (int32_t token = 0; token < logits->vocabulary && count < plan->top; ++token) {
      const float logit = nbk_float_in(&logits->values, row, token);
      if (takes_ties ? nbk_key_of(logit) == cut : nbk_key_of(logit) > cut)
        ranks[count++] = nbk_rank_of(logit, token);
    }
  }
  for (int i = 0; i < plan->top; ++i) nbk_write_top(plan, row, softmax, ranks, i);
}

void nbk_logprobs_cpu(const nbk_logprobs_plan *plan) {
  const fenv_t callers = nbk_enter_default_mode();
  const nbk_logits *logits = &plan->logits;
  for (int64_t row = 0; row < logits->rows; ++row) {
    nbk_log_softmax softmax = {.peak = nbk_logit_of_rank(nbk_best_rank_cpu(logits, row)),
                               .temperature = nbk_temperature_of(plan, row)};
    uint64_t total = 0;
    for (int32_t token = 0; token < logits->vocabulary; ++token)
      total += nbk_weight_of(plan, &softmax, nbk_float_in(&logits->values, row, token));
    softmax.log_total = nbk_log_of_total(plan, total);
    nbk_write_logprob(plan, row, &softmax);
    if (plan->top > 0) write_top(plan, row, &softmax);
  }
  fesetenv(&callers);
}
