#include "cpp/kernels/attention/merge/plan.h"
#include "cpp/kernels/common/cpu/float_mode.h"

void nbk_merge_cpu(const nbk_merge_plan *plan) {
  const fenv_t callers = nbk_enter_default_mode();
  for (int64_t token = 0; token < plan->tokens; ++token) {
    for (int64_t head = 0; head < plan->heads; ++head) {
      const nbk_merge_row row = nbk_weigh_row(plan, token, head);
      for (int64_t first = 0; first < plan->head_size; first += NBK_MERGE_PACKET)
        nbk_merge_elements(plan, &row, first);
      nbk_write_merged_lse(plan, &row);
    }
  }
  fesetenv(&callers);
}
