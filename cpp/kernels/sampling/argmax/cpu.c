#include "cpp/kernels/common/cpu/float_mode.h"
#include "cpp/kernels/sampling/argmax/plan.h"

void nbk_argmax_cpu(const nbk_argmax_plan *plan) {
  const fenv_t callers = nbk_enter_default_mode();
  const nbk_choice *choice = &plan->choice;
  for (int64_t row = 0; row < choice->rows; ++row)
    nbk_write_choice(choice, row, nbk_best_token(choice, nbk_best_rank_cpu(choice, row)));
  fesetenv(&callers);
}
