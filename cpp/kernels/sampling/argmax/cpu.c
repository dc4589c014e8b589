#include "cpp/kernels/common/cpu/float_mode.h"
#include "cpp/kernels/sampling/argmax/plan.h"

void nbk_argmax_cpu(const nbk_argmax_plan *plan) {
  const fenv_t callers = nbk_enter_default_mode();
  for (int64_t row = 0; row < plan->logits.rows; ++row)
    nbk_set_index_in(&plan->out, 0, row, nbk_token_of(nbk_best_rank_cpu(&plan->logits, row)));
  fesetenv(&callers);
}
