#include <inttypes.h>
#include <nibkern/kernels/sampling/argmax/argmax.h>
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/sampling/argmax/plan.h"

enum { FIRST_OPTIONS_SIZE = 8, RANK_BYTES = sizeof(uint64_t) };

static nbk_status check_options(const char *op, const nbk_argmax_options *options) {
  nbk_argmax_options known;
  return nbk_read_flagged(op, "options", options, FIRST_OPTIONS_SIZE, &known, sizeof known, 0);
}

static int32_t count_parts(int64_t vocabulary) {
  return (int32_t)nbk_min(nbk_div_ceil(vocabulary, NBK_ARGMAX_RUN), NBK_ARGMAX_MOST_PARTS);
}

// One more rank leaves room to align them.
static uint64_t workspace_bytes(int64_t rows, int32_t parts) {
  return rows > 0 && parts > 1 ? (uint64_t)(rows * parts + 1) * RANK_BYTES : 0;
}

nbk_status nbk_argmax_workspace(uint64_t *bytes, int64_t rows, int64_t vocabulary,
                                const nbk_argmax_options *options) {
  NBK_REQUIRE_POINTER(__func__, bytes);
  NBK_TRY(check_options(__func__, options));
  if (rows < 0 || vocabulary < 0) {
    return NBK_FAIL(NBK_INVALID, __func__,
                    "rows is %" PRId64 " and vocabulary %" PRId64 "; neither may be below 0", rows,
                    vocabulary);
  }
  if (vocabulary > NBK_MOST_VOCABULARY || rows > NBK_MAX_ELEMENTS / nbk_max(vocabulary, 1)) {
    return NBK_FAIL(NBK_TOO_LARGE, __func__,
                    "%" PRId64 " rows of %" PRId64 " are more than 2^30 columns or 2^56 elements",
                    rows, vocabulary);
  }
  *bytes = workspace_bytes(rows, count_parts(vocabulary));
  return NBK_OK;
}

nbk_status nbk_argmax(const nbk_exec *exec, const nbk_view *out, const nbk_view *logits,
                      const nbk_argmax_options *options) {
  NBK_TRY(check_options(__func__, options));
  nbk_operands operands = {.op = __func__};
  nbk_argmax_plan plan = {0};
  NBK_TRY(nbk_add_logits(&operands, logits, &plan.logits));
  NBK_TRY(nbk_add_operand(&operands, out,
                          (nbk_role){NULL, "out", NBK_HOLDS_INDICES, 1, {plan.logits.rows}, true}));
  plan.out = nbk_rows_of(out);
  nbk_launch_context context;
  NBK_TRY(nbk_validate_operands(&operands, exec, &context));
  if (plan.logits.rows == 0) return NBK_OK;
  plan.parts = context.on_gpu ? count_parts(plan.logits.vocabulary) : 1;
  if (plan.parts > 1) {
    NBK_TRY(
        nbk_check_workspace(&operands, &context, workspace_bytes(plan.logits.rows, plan.parts)));
    plan.ranks =
        (void *)((uint8_t *)context.workspace + -(uintptr_t)context.workspace % RANK_BYTES);
  }
  NBK_TRY(nbk_watch_logits(&context, &plan.logits));
  if (context.on_gpu) return nbk_argmax_cuda(&plan, &context);
  nbk_argmax_cpu(&plan);
  return NBK_OK;
}
