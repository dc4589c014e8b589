#include <float.h>
#include <inttypes.h>
#include <nibkern/kernels/layers/rms_norm/rms_norm.h>

#include "cpp/kernels/layers/rms_norm/plan.h"

enum { FIRST_OPTIONS_SIZE = 24, MOST_COLUMNS = 1 << 30 };

static nbk_status add_options(nbk_operands *operands, const nbk_view *x,
                              const nbk_rms_norm_options *options) {
  const char *op = operands->op;
  const nbk_view *residual = options->residual;
  const nbk_view *sum = options->sum;
  if (!residual)
    return sum ? NBK_FAIL(NBK_INVALID, op, "there is an options->sum, but no options->residual")
               : NBK_OK;
  nbk_role role = {"options", "residual", NBK_HOLDS_FLOATS, 2, {x->shape[0], x->shape[1]}, false};
  NBK_TRY(nbk_add_operand(operands, residual, role));
  nbk_allow_in_place(operands, "out", "options->residual");
  if (!sum) return NBK_OK;
  role.name = "sum";
  role.is_written = true;
  NBK_TRY(nbk_add_operand(operands, sum, role));
  if (sum->dtype != residual->dtype) {
    return NBK_FAIL(NBK_INVALID, op,
                    "options->sum is %s and options->residual %s; they must be equal",
                    nbk_dtype_name(sum->dtype), nbk_dtype_name(residual->dtype));
  }
  nbk_allow_in_place(operands, "options->sum", "x");
  nbk_allow_in_place(operands, "options->sum", "options->residual");
  return NBK_OK;
}

nbk_status nbk_rms_norm(const nbk_exec *exec, const nbk_view *out, const nbk_view *x,
                        const nbk_view *weight, float epsilon,
                        const nbk_rms_norm_options *options) {
  nbk_rms_norm_options known;
  NBK_TRY(
      nbk_read_flagged(__func__, "options", options, FIRST_OPTIONS_SIZE, &known, sizeof known, 0));
  if (!(epsilon >= 0 && epsilon <= FLT_MAX)) {
    return NBK_FAIL(NBK_INVALID, __func__, "epsilon is %g; it must be finite and not negative",
                    (double)epsilon);
  }
  nbk_operands operands = {.op = __func__};
  NBK_TRY(
      nbk_add_operand(&operands, x, (nbk_role){NULL, "x", NBK_HOLDS_FLOATS, 2, {-1, -1}, false}));
  const int64_t rows = x->shape[0];
  const int64_t columns = x->shape[1];
  if (columns > MOST_COLUMNS)
    return NBK_FAIL(NBK_TOO_LARGE, __func__, "x has %" PRId64 " columns, more than 2^30", columns);
  NBK_TRY(nbk_add_operand(&operands, weight,
                          (nbk_role){NULL, "weight", NBK_HOLDS_FLOATS, 1, {columns}, false}));
  NBK_TRY(nbk_add_operand(&operands, out,
                          (nbk_role){NULL, "out", NBK_HOLDS_FLOATS, 2, {rows, columns}, true}));
  nbk_allow_in_place(&operands, "out", "x");
  NBK_TRY(add_options(&operands, x, &known));
  nbk_launch_context context;
  NBK_TRY(nbk_validate_operands(&operands, exec, &context));
  if (nbk_view_count(out) == 0) return NBK_OK;

  const nbk_rms_norm_plan plan = {.out = nbk_rows_of(out),
                                  .sum = nbk_rows_of(known.sum),
                                  .residual = nbk_rows_of(known.residual),
                                  .x = nbk_rows_of(x),
                                  .weight = nbk_rows_of(weight),
                                  .rows = rows,
                                  .columns = (int32_t)columns,
                                  .epsilon = epsilon};
  if (context.on_gpu) return nbk_rms_norm_cuda(&plan, &context);
  nbk_rms_norm_cpu(&plan);
  return NBK_OK;
}
