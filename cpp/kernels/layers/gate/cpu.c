#include "cpp/kernels/common/cpu/float_mode.h"
#include "cpp/kernels/layers/gate/plan.h"

typedef struct row_state {
  const nbk_gate_plan *plan;
  int64_t row;
} row_state;

static float result_at(const void *state, int64_t column) {
  const row_state *self = state;
  const nbk_gate_plan *plan = self->plan;
  return nbk_activate_pair(plan->activation, plan->limit,
                           nbk_float_in(&plan->gate, self->row, column),
                           nbk_float_in(&plan->up, self->row, column));
}

void nbk_gate_cpu(const nbk_gate_plan *plan) {
  const fenv_t callers = nbk_enter_default_mode();
  for (int64_t row = 0; row < plan->rows; ++row) {
    const row_state self = {plan, row};
    if (plan->scales.data) {
      const nbk_fp8_row out = nbk_gate_fp8_row(plan, row);
      nbk_write_fp8_row(&out, result_at, &self);
      continue;
    }
    for (int64_t column = 0; column < plan->columns; ++column)
      nbk_set_float_in(&plan->out, row, column, result_at(&self, column), NBK_OVERFLOW_NONFINITE);
  }
  fesetenv(&callers);
}
