#include "cpp/kernels/common/cpu/float_mode.h"
#include "cpp/kernels/common/math/row_floats.h"
#include "cpp/kernels/layers/ordered_sum/plan.h"

static float sum_at(const nbk_ordered_sum_plan *plan, int64_t row, int64_t column) {
  float sum = plan->start;
  nbk_rows term = plan->first;
  for (int64_t i = 0; i < plan->count; ++i) {
    term.data = plan->first.data + i * plan->term_bytes;
    sum += nbk_float_in(&term, row, column);
  }
  return plan->residual.data ? sum + nbk_float_in(&plan->residual, row, column) : sum;
}

void nbk_ordered_sum_cpu(const nbk_ordered_sum_plan *plan) {
  const fenv_t callers = nbk_enter_default_mode();
  for (int64_t row = 0; row < plan->rows; ++row) {
    for (int64_t column = 0; column < plan->columns; ++column)
      nbk_set_float_in(&plan->out, row, column, sum_at(plan, row, column), NBK_OVERFLOW_NONFINITE);
  }
  fesetenv(&callers);
}
