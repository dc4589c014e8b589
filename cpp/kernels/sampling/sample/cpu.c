#include "cpp/kernels/common/cpu/float_mode.h"
#include "cpp/kernels/sampling/sample/draw.h"

typedef struct filtered {
  const nbk_rows *logits;
  int64_t row;
  nbk_softmax softmax;
} filtered;

static uint64_t mass_of(const void *state, int32_t token) {
  const filtered *self = state;
  return nbk_mass_of(&self->softmax, nbk_float_in(self->logits, self->row, token));
}

static int32_t choose(const nbk_sample_plan *plan, int64_t row) {
  const nbk_logits *logits = &plan->logits;
  const nbk_settings settings = nbk_read_settings(plan, row);
  const uint64_t best = nbk_best_rank_cpu(logits, row);
  const float peak = nbk_logit_of_rank(best);
  if (nbk_is_greedy(&settings, peak)) return nbk_token_of(best);
  const filtered self = {&logits->values, row, nbk_filter_cpu(logits, row, &settings, peak)};
  return nbk_draw_cpu((nbk_masses){mass_of, &self, logits->vocabulary},
                      nbk_bits_of_draw(&settings));
}

void nbk_sample_cpu(const nbk_sample_plan *plan) {
  const fenv_t callers = nbk_enter_default_mode();
  for (int64_t row = 0; row < plan->logits.rows; ++row)
    nbk_set_index_in(&plan->out, 0, row, choose(plan, row));
  fesetenv(&callers);
}
