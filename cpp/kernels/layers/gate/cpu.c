#include "cpp/kernels/common/cpu/float_mode.h"
#include "cpp/kernels/common/math/row_floats.h"
#include "cpp/kernels/layers/gate/plan.h"

void nbk_gate_cpu(const nbk_gate_plan *plan) {
  const fenv_t callers = nbk_enter_default_mode();
  for (int64_t row = 0; row < plan->rows; ++row) {
    for (int64_t column = 0; column < plan->columns; ++column) {
      const float value =
          nbk_activate_pair(plan->activation, plan->limit, nbk_float_in(&plan->gate, row, column),
                            nbk_float_in(&plan->up, row, column));
      nbk_set_float_in(&plan->out, row, column, value, NBK_OVERFLOW_NONFINITE);
    }
  }
  fesetenv(&callers);
}
