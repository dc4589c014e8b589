#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/attention/kv_cache/gather/plan.h"
#include "cpp/kernels/common/cpu/float_mode.h"

static void gather_token(const nbk_gather_plan *plan, nbk_request request, int64_t token) {
  const nbk_cache_layout *cache = &plan->cache;
  nbk_cache_row row = {-1, token % cache->page_size, 0};
  if (token < request.length)
    row.page = nbk_find_page(&plan->table, request, token / cache->page_size, cache->pages);
  const int64_t piece = cache->hadamard ? cache->hadamard : cache->group;
  for (; row.head < cache->heads; ++row.head) {
    const int64_t to = nbk_row_start(&plan->out, request.index, token, row.head);
    for (int64_t first = 0; first < cache->data_size; first += piece)
      nbk_gather_elements(plan, to, row, first, nbk_min(first + piece, cache->data_size), 0);
    if (nbk_cache_has_tail(cache))
      nbk_gather_elements(plan, to, row, cache->data_size, cache->head_size, 0);
  }
}

void nbk_gather_cpu(const nbk_gather_plan *plan) {
  const fenv_t callers = nbk_enter_default_mode();
  for (int64_t index = 0; index < plan->table.batch; ++index) {
    const nbk_request request =
        nbk_find_request(&plan->table, plan->cache.page_size, plan->tokens, index);
    for (int64_t token = 0; token < plan->tokens; ++token) gather_token(plan, request, token);
  }
  fesetenv(&callers);
}
