#include "cpp/kernels/common/cpu/float_mode.h"
#include "cpp/kernels/sampling/sample/plan.h"

static uint32_t find_cut(const nbk_sample_plan *plan, const nbk_sample_row *row, nbk_cut cut) {
  uint32_t prefix = 0;
  uint64_t place = 0;
  for (int shift = NBK_FIRST_SHIFT; shift >= plan->last_shift; shift -= NBK_DIGIT_BITS) {
    uint64_t bins[NBK_DIGITS] = {0};
    uint64_t total = 0;
    for (int32_t token = 0; token < plan->choice.vocabulary; ++token) {
      const float logit = nbk_float_in(&plan->choice.logits, row->index, token);
      const uint64_t amount = nbk_amount_of(row, cut, prefix, shift, logit);
      bins[nbk_digit_of(logit, shift)] += amount;
      total += amount;
    }
    if (shift == NBK_FIRST_SHIFT) place = nbk_place_of_cut(row, cut, total);
    uint32_t digit = NBK_DIGITS - 1;
    for (; digit > 0 && place >= bins[digit]; --digit) place -= bins[digit];
    prefix |= digit << shift;
  }
  return prefix;
}

static int32_t draw(const nbk_sample_plan *plan, int64_t index) {
  const nbk_choice *choice = &plan->choice;
  const uint64_t best = nbk_best_rank_cpu(choice, index);
  nbk_sample_row row = nbk_open_sample_row(plan, index, best);
  if (nbk_is_greedy(&row)) return nbk_best_token(choice, best);
  if (row.top_k > 0) row.cut = find_cut(plan, &row, NBK_CUT_TOP_K);
  if (row.top_p < 1) row.cut = find_cut(plan, &row, NBK_CUT_TOP_P);
  uint64_t total = 0;
  for (int32_t token = 0; token < choice->vocabulary; ++token)
    total += nbk_mass_of(&row, nbk_float_in(&choice->logits, index, token));
  const uint64_t place = nbk_place_of_draw(plan, index, total);
  int32_t token = 0;
  for (uint64_t sum = 0; token < choice->vocabulary - 1; ++token) {
    sum += nbk_mass_of(&row, nbk_float_in(&choice->logits, index, token));
    if (sum > place) break;
  }
  return token;
}

void nbk_sample_cpu(const nbk_sample_plan *plan) {
  const fenv_t callers = nbk_enter_default_mode();
  for (int64_t row = 0; row < plan->choice.rows; ++row)
    nbk_write_choice(&plan->choice, row, draw(plan, row));
  fesetenv(&callers);
}
