#include <nibkern/kernels/layers/ordered_sum/ordered_sum.h>

#include "cpp/kernels/layers/ordered_sum/plan.h"

enum { FIRST_OPTIONS_SIZE = 16 };

static void plan_terms(const nbk_view *terms, nbk_ordered_sum_plan *plan) {
  plan->count = terms->shape[0];
  if (plan->count == 0) return;
  // Adding to -0 changes no number, whereas +0 would turn a sum of -0 into +0.
  plan->start = -0.0F;
  const nbk_view first = {terms->data,
                          terms->offset,
                          terms->dtype,
                          terms->device,
                          2,
                          {terms->shape[1], terms->shape[2]},
                          {terms->strides[1], terms->strides[2]}};
  plan->first = nbk_rows_of(&first);
  if (plan->count > 1) plan->term_bytes = terms->strides[0] * (nbk_dtype_bits(terms->dtype) / 8);
  plan->first.has_packets &= plan->term_bytes % 16 == 0;
}

nbk_status nbk_ordered_sum(const nbk_exec *exec, const nbk_view *out, const nbk_view *terms,
                           const nbk_ordered_sum_options *options) {
  nbk_operands operands = {.op = __func__};
  nbk_ordered_sum_options known;
  NBK_TRY(
      nbk_read_flagged(__func__, "options", options, FIRST_OPTIONS_SIZE, &known, sizeof known, 0));
  NBK_TRY(nbk_add_operand(&operands, terms,
                          (nbk_role){NULL, "terms", NBK_HOLDS_FLOATS, 3, {-1, -1, -1}, false}));
  const int64_t rows = terms->shape[1];
  const int64_t columns = terms->shape[2];
  NBK_TRY(nbk_add_operand(&operands, out,
                          (nbk_role){NULL, "out", NBK_HOLDS_FLOATS, 2, {rows, columns}, true}));
  if (known.residual) {
    const nbk_role role = {"options", "residual", NBK_HOLDS_FLOATS, 2, {rows, columns}, false};
    NBK_TRY(nbk_add_operand(&operands, known.residual, role));
    nbk_allow_in_place(&operands, "out", "options->residual");
  }
  nbk_launch_context context;
  NBK_TRY(nbk_validate_operands(&operands, exec, &context));
  if (rows == 0 || columns == 0) return NBK_OK;

  nbk_ordered_sum_plan plan = {nbk_rows_of(out), nbk_rows_of(known.residual), .rows = rows,
                               .columns = columns};
  plan_terms(terms, &plan);
  if (context.on_gpu) return nbk_ordered_sum_cuda(&plan, &context);
  nbk_ordered_sum_cpu(&plan);
  return NBK_OK;
}
