#include <nibkern/kernels/layers/embed/embed.h>

#include "cpp/kernels/layers/embed/plan.h"

enum { FIRST_OPTIONS_SIZE = 8 };

static nbk_status check_ids(const char *op, const nbk_embed_plan *plan) {
  for (int64_t token = 0; token < plan->tokens; ++token) {
    if (nbk_embedded_row(plan, token) < 0)
      return nbk_refuse_index(op, "ids", &plan->ids, token, plan->rows, "rows in the table");
  }
  return NBK_OK;
}

nbk_status nbk_embed(const nbk_exec *exec, const nbk_view *out, const nbk_weight *table,
                     const nbk_view *ids, const nbk_embed_options *options) {
  nbk_embed_options known;
  NBK_TRY(
      nbk_read_flagged(__func__, "options", options, FIRST_OPTIONS_SIZE, &known, sizeof known, 0));
  if (!isfinite(known.scale)) {
    return NBK_FAIL(NBK_INVALID, __func__, "options->scale is %g; it must be finite",
                    (double)known.scale);
  }
  nbk_weight_desc desc;
  NBK_TRY(nbk_open_weight(__func__, "table", table, &desc));
  nbk_operands operands = {.op = __func__};
  NBK_TRY(
      nbk_add_operand(&operands, ids, (nbk_role){NULL, "ids", NBK_HOLDS_INDICES, 1, {-1}, false}));
  const nbk_role role = {NULL, "out", NBK_HOLDS_FLOATS, 2, {ids->shape[0], table->columns}, true};
  NBK_TRY(nbk_add_operand(&operands, out, role));
  NBK_TRY(nbk_add_weight(&operands, "table", &desc));
  nbk_launch_context context;
  NBK_TRY(nbk_validate_operands(&operands, exec, &context));
  nbk_embed_plan plan = {.layout = desc.layout,
                         .out = nbk_rows_of(out),
                         .ids = nbk_strided_of(ids),
                         .tokens = ids->shape[0],
                         .rows = table->rows,
                         .columns = table->columns,
                         .scale = known.scale};
  NBK_TRY(nbk_find_matrix(&context, "table", &desc, &plan.table));
  if (nbk_view_count(out) == 0) return NBK_OK;
  NBK_TRY(nbk_find_faults(&context, &plan.faults));
  if (context.on_gpu) return nbk_embed_cuda(&plan, &context);
  if (!plan.faults.word) NBK_TRY(check_ids(__func__, &plan));
  nbk_embed_cpu(&plan);
  return NBK_OK;
}
