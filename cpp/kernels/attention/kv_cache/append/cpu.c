#include "cpp/kernels/attention/kv_cache/append/steps.h"
#include "cpp/kernels/common/cpu/float_mode.h"

static float inverse_rms_of(nbk_head head) {
  if (!head.norm) return 1;
  float partials[NBK_HEAD_PARTIALS];
  for (int i = 0; i < NBK_HEAD_PARTIALS; ++i)
    partials[i] = nbk_partial_squares(head.norm, head.in, head.start, i);
  for (int half = NBK_HEAD_PARTIALS / 2; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) partials[i] += partials[half + i];
  }
  return nbk_inverse_rms(head.norm, partials[0]);
}

static void store_side(const nbk_append_plan *plan, int side, nbk_task task) {
  const nbk_cache_layout *cache = &plan->sides[side].cache;
  nbk_rotated_block block = {0};
  for (task.head = 0; task.head < cache->heads; ++task.head) {
    block.first = -1;
    task.inverse_rms = inverse_rms_of(nbk_task_head(plan, side, task));
    for (task.group = 0; task.group < cache->groups; ++task.group)
      nbk_task_store(plan, side, task, nbk_task_range(plan, side, task, &block), &block);
    if (nbk_cache_has_tail(cache)) nbk_task_tail(plan, task);
  }
}

void nbk_append_cpu(const nbk_append_plan *plan) {
  const fenv_t callers = nbk_enter_default_mode();
  for (int64_t index = 0; index < plan->tokens; ++index) {
    nbk_task task = {.token = nbk_find_token(plan, index, plan->rope.axes), .lanes = 1};
    for (int side = 0; task.token.slot >= 0 && side < NBK_SIDES; ++side)
      store_side(plan, side, task);
    for (; task.head < plan->rope.q_heads; ++task.head) {
      task.inverse_rms = inverse_rms_of(nbk_task_query_head(plan, task));
      nbk_task_query(plan, task);
    }
  }
  fesetenv(&callers);
}
