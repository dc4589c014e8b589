#include "cpp/kernels/common/cpu/float_mode.h"
#include "cpp/kernels/common/math/row_floats.h"
#include "cpp/kernels/layers/embed/plan.h"

void nbk_embed_cpu(const nbk_embed_plan *plan) {
  const fenv_t callers = nbk_enter_default_mode();
  const nbk_quantized_layout *quantized = &plan->table.quantized;
  for (int64_t token = 0; token < plan->tokens; ++token) {
    const int64_t row = nbk_embedded_row(plan, token);
    if (row < 0) nbk_report_fault(plan->faults, NBK_BAD_TOKEN_ID);
    const nbk_row place = row < 0 ? nbk_first_row(quantized) : nbk_row_at(quantized, row);
    for (int64_t column = 0; column < plan->columns; ++column) {
      float value = row < 0 ? 0.0F : nbk_embedded_value(quantized, place, column);
      if (plan->scale != 0) value *= plan->scale;
      nbk_set_float_in(&plan->out, token, column, value, NBK_OVERFLOW_SATURATE);
    }
  }
  fesetenv(&callers);
}
