#include <nibkern/kernels/attention/kv_cache/gather/gather.h>

#include "cpp/kernels/attention/kv_cache/gather/plan.h"

enum { FIRST_OPTIONS_SIZE = 8 };

static nbk_status check_table(const char *op, const nbk_gather_plan *plan) {
  const nbk_table_layout *table = &plan->table;
  const int64_t page_size = plan->cache.page_size;
  for (int64_t index = 0; index < table->batch; ++index) {
    const nbk_request request = nbk_find_request(table, page_size, plan->tokens, index);
    NBK_TRY(nbk_check_request(op, table, page_size, plan->tokens, request));
    NBK_TRY(nbk_check_pages(op, table, &plan->cache, request, 0));
  }
  return NBK_OK;
}

nbk_status nbk_cache_gather(const nbk_exec *exec, const nbk_view *out, const nbk_cache *cache,
                            const nbk_page_table *table, const nbk_cache_gather_options *options) {
  nbk_cache_gather_options known_options;
  NBK_TRY(nbk_read_flagged(__func__, "options", options, FIRST_OPTIONS_SIZE, &known_options,
                           sizeof known_options, 0));
  nbk_operands operands = {.op = __func__};
  nbk_gather_plan plan;
  nbk_cache known_cache;
  nbk_page_table known_table;
  NBK_TRY(nbk_read_cache(&operands, "cache", cache, false, &known_cache, &plan.cache));
  NBK_TRY(nbk_read_page_table(&operands, table, plan.cache.page_size, &known_table, &plan.table));
  const nbk_role role = {NULL,
                         "out",
                         NBK_HOLDS_FLOATS,
                         4,
                         {plan.table.batch, -1, plan.cache.heads, plan.cache.head_size},
                         true};
  NBK_TRY(nbk_add_operand(&operands, out, role));
  nbk_launch_context context;
  NBK_TRY(nbk_validate_operands(&operands, exec, &context));
  if (nbk_view_count(out) == 0) return NBK_OK;

  plan.out = nbk_strided_of(out);
  plan.tokens = out->shape[1];
  NBK_TRY(nbk_find_faults(&context, &plan.table.faults));
  if (context.on_gpu) return nbk_gather_cuda(&plan, &context);
  if (!plan.table.faults.word) NBK_TRY(check_table(__func__, &plan));
  nbk_gather_cpu(&plan);
  return NBK_OK;
}
