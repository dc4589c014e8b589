#include "cpp/kernels/common/cpu/chunks.h"
#include "cpp/kernels/common/cpu/float_mode.h"
#include "cpp/kernels/convert/dequantize/plan.h"

static void to_values(const nbk_quantized_layout *layout, nbk_group group, float *values,
                      int64_t count) {
  for (int64_t i = 0; !nbk_has_plain_codes(layout) && i < count; ++i)
    values[i] = nbk_level_of(layout, values[i]);
  for (int64_t i = 0; i < count; ++i) values[i] = nbk_value_of(group, values[i]);
}

void nbk_dequantize_cpu(const nbk_dequantize_plan *plan) {
  const fenv_t callers = nbk_enter_default_mode();
  nbk_cpu_map(&plan->layout, NBK_PART_PLAIN, NBK_PART_CODES, to_values, plan->overflow);
  fesetenv(&callers);
}
