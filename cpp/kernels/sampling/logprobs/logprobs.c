#include <inttypes.h>
#include <nibkern/kernels/sampling/logprobs/logprobs.h>

#include "cpp/kernels/sampling/logprobs/plan.h"

enum { FIRST_OPTIONS_SIZE = 32 };

static nbk_status add_top(nbk_operands *operands, const nbk_logprobs_options *options,
                          nbk_logprobs_plan *plan) {
  if (!options->top_tokens != !options->top_logprobs) {
    return NBK_FAIL(NBK_INVALID, operands->op,
                    "options must have both top_tokens and top_logprobs, or neither");
  }
  if (!options->top_tokens) return NBK_OK;
  const int64_t rows = plan->logits.rows;
  NBK_TRY(
      nbk_add_operand(operands, options->top_tokens,
                      (nbk_role){"options", "top_tokens", NBK_HOLDS_INDICES, 2, {rows, -1}, true}));
  const int64_t top = options->top_tokens->shape[1];
  if (top > NBK_MOST_TOP_TOKENS) {
    return NBK_FAIL(NBK_TOO_LARGE, operands->op,
                    "options->top_tokens has %" PRId64 " columns, and the limit is %d", top,
                    NBK_MOST_TOP_TOKENS);
  }
  if (top > plan->logits.vocabulary) {
    return NBK_FAIL(NBK_INVALID, operands->op,
                    "options->top_tokens has %" PRId64 " columns, and logits only %d", top,
                    plan->logits.vocabulary);
  }
  NBK_TRY(nbk_add_operand(
      operands, options->top_logprobs,
      (nbk_role){"options", "top_logprobs", NBK_HOLDS_FLOATS, 2, {rows, top}, true}));
  plan->top_tokens = nbk_rows_of(options->top_tokens);
  plan->top_logprobs = nbk_rows_of(options->top_logprobs);
  plan->top = (int32_t)top;
  return NBK_OK;
}

nbk_status nbk_logprobs(const nbk_exec *exec, const nbk_view *out, const nbk_view *logits,
                        const nbk_view *tokens, const nbk_logprobs_options *options) {
  nbk_logprobs_options known;
  NBK_TRY(
      nbk_read_flagged(__func__, "options", options, FIRST_OPTIONS_SIZE, &known, sizeof known, 0));
  nbk_operands operands = {.op = __func__};
  nbk_logprobs_plan plan = {0};
  NBK_TRY(nbk_add_logits(&operands, logits, &plan.logits));
  const int64_t rows = plan.logits.rows;
  NBK_TRY(
      nbk_add_operand(&operands, out, (nbk_role){NULL, "out", NBK_HOLDS_FLOATS, 1, {rows}, true}));
  NBK_TRY(nbk_add_operand(&operands, tokens,
                          (nbk_role){NULL, "tokens", NBK_HOLDS_INDICES, 1, {rows}, false}));
  NBK_TRY(nbk_add_setting(&operands, known.temperature, "temperature", NBK_HOLDS_FLOATS, rows));
  NBK_TRY(add_top(&operands, &known, &plan));
  nbk_launch_context context;
  NBK_TRY(nbk_validate_operands(&operands, exec, &context));
  if (rows == 0) return NBK_OK;

  plan.out = nbk_rows_of(out);
  plan.tokens = nbk_strided_of(tokens);
  plan.temperature = nbk_rows_of(known.temperature);
  NBK_TRY(nbk_watch_logits(&context, &plan.logits));
  NBK_TRY(nbk_check_tokens(__func__, "tokens", &plan.tokens, &plan.logits));
  plan.one = ldexpf(1, 31 + __builtin_clz((uint32_t)plan.logits.vocabulary));
  if (context.on_gpu) return nbk_logprobs_cuda(&plan, &context);
  nbk_logprobs_cpu(&plan);
  return NBK_OK;
}
