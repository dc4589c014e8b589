#include "cpp/kernels/common/cpu_mode.h"
#include "cpp/kernels/common/row_floats.h"
#include "cpp/kernels/embed/plan.h"

void nbk_embed_cpu(const nbk_embed_plan *plan) {
  const fenv_t callers = nbk_enter_default_mode();
  const nbk_quantized_layout *layout = &plan->unpack.in.layout;
  for (int64_t token = 0; token < plan->tokens; ++token) {
    const int64_t row = nbk_embedded_row(plan, token);
    if (row < 0) nbk_report_fault(plan->faults, NBK_BAD_TOKEN_ID);
    const nbk_row place = row < 0 ? nbk_first_row(layout) : nbk_row_at(layout, row);
    for (int64_t column = 0; column < plan->columns; ++column) {
      const float value = row < 0 ? 0.0F : nbk_embedded_value(layout, place, column);
      nbk_set_float_in(&plan->unpack.out, token, column, value, plan->unpack.overflow);
    }
  }
  fesetenv(&callers);
}
