#include <inttypes.h>
#include <nibkern/kernels/sampling/adjust_logits/adjust_logits.h>

#include "cpp/kernels/sampling/adjust_logits/plan.h"

enum { FIRST_OPTIONS_SIZE = 88, MOST_COLUMNS = 1 << 30 };

// No view may go unused.
static nbk_status check_company(const char *op, const nbk_adjust_logits_options *options) {
  const bool has_penalty = options->repetition || options->frequency || options->presence;
  if (!options->history && (has_penalty || options->lengths || options->prompt_lengths))
    return NBK_FAIL(NBK_INVALID, op, "options has a penalty or lengths, and no history");
  if (options->history && !has_penalty)
    return NBK_FAIL(NBK_INVALID, op, "options has a history, and no penalty");
  if (!options->bias_tokens != !options->bias)
    return NBK_FAIL(NBK_INVALID, op, "options must have both bias_tokens and bias, or neither");
  if (options->slots && !options->history && !options->bias)
    return NBK_FAIL(NBK_INVALID, op, "options has slots, and neither a history nor a bias");
  return NBK_OK;
}

// A table with a list of tokens for each slot. If the slots are not counted yet, it counts them.
static nbk_status add_lists(nbk_operands *operands, const nbk_view *view, const char *name,
                            int64_t *slots, int32_t *columns) {
  NBK_TRY(nbk_add_operand(operands, view,
                          (nbk_role){"options", name, NBK_HOLDS_INDICES, 2, {*slots, -1}, false}));
  if (view->shape[1] > MOST_COLUMNS) {
    return NBK_FAIL(NBK_TOO_LARGE, operands->op,
                    "options->%s has %" PRId64 " columns, more than 2^30", name, view->shape[1]);
  }
  *slots = view->shape[0];
  *columns = (int32_t)view->shape[1];
  return NBK_OK;
}

static nbk_status add_tables(nbk_operands *operands, const nbk_adjust_logits_options *options,
                             nbk_adjust_logits_plan *plan) {
  const int64_t rows = plan->logits.rows;
  NBK_TRY(nbk_add_setting(operands, options->slots, "slots", NBK_HOLDS_INDICES, rows));
  NBK_TRY(nbk_add_setting(operands, options->lengths, "lengths", NBK_HOLDS_INDICES, rows));
  int64_t slots = options->slots ? -1 : rows;
  if (options->history)
    NBK_TRY(add_lists(operands, options->history, "history", &slots, &plan->history_columns));
  NBK_TRY(nbk_add_setting(operands, options->prompt_lengths, "prompt_lengths", NBK_HOLDS_INDICES,
                          slots));
  NBK_TRY(nbk_add_setting(operands, options->repetition, "repetition", NBK_HOLDS_FLOATS, slots));
  NBK_TRY(nbk_add_setting(operands, options->frequency, "frequency", NBK_HOLDS_FLOATS, slots));
  NBK_TRY(nbk_add_setting(operands, options->presence, "presence", NBK_HOLDS_FLOATS, slots));
  if (options->bias_tokens) {
    NBK_TRY(add_lists(operands, options->bias_tokens, "bias_tokens", &slots, &plan->bias_columns));
    NBK_TRY(nbk_add_operand(
        operands, options->bias,
        (nbk_role){"options", "bias", NBK_HOLDS_FLOATS, 2, {slots, plan->bias_columns}, false}));
  }
  plan->slots = nbk_strided_of(options->slots);
  plan->history = nbk_strided_of(options->history);
  plan->lengths = nbk_strided_of(options->lengths);
  plan->prompt_lengths = nbk_strided_of(options->prompt_lengths);
  plan->repetition = nbk_rows_of(options->repetition);
  plan->frequency = nbk_rows_of(options->frequency);
  plan->presence = nbk_rows_of(options->presence);
  plan->bias_tokens = nbk_strided_of(options->bias_tokens);
  plan->bias = nbk_rows_of(options->bias);
  plan->slot_count = slots;
  return NBK_OK;
}

static nbk_status add_mask(nbk_operands *operands, const nbk_view *mask,
                           nbk_adjust_logits_plan *plan) {
  plan->mask_words = -1;
  if (!mask) return NBK_OK;
  NBK_TRY(nbk_add_operand(
      operands, mask,
      (nbk_role){"options", "mask", NBK_HOLDS_ANY, 2, {plan->logits.rows, -1}, false}));
  if (mask->dtype != NBK_I32 && mask->dtype != NBK_U32) {
    return NBK_FAIL(NBK_UNSUPPORTED, operands->op,
                    "options->mask is %s, and must be i32 or u32, with a bit for each token",
                    nbk_dtype_name(mask->dtype));
  }
  plan->mask = nbk_strided_of(mask);
  plan->mask_words = mask->shape[1];
  return NBK_OK;
}

static nbk_status check_list(const char *op, const char *name, const nbk_strided *lists,
                             int64_t slot, int32_t count, int32_t vocabulary) {
  for (int32_t i = 0; i < count; ++i) {
    const int64_t token = nbk_load_index(lists, slot, i);
    if (token < vocabulary) continue;
    return NBK_FAIL(NBK_INVALID, op,
                    "options->%s[%" PRId64 ", %d] is %" PRId64 ", and there are %d logits in a row",
                    name, slot, i, token, vocabulary);
  }
  return NBK_OK;
}

// For the CPU with no status word.
static nbk_status refuse_faults(const char *op, const nbk_adjust_logits_plan *plan, int64_t row) {
  const nbk_request request = nbk_request_of(plan, row);
  if (request.has_bad_slot)
    return nbk_refuse_index(op, "options->slots", &plan->slots, row, plan->slot_count, "slots");
  if (request.has_bad_length && nbk_index_or(&plan->prompt_lengths, request.slot, 0) < 0) {
    return NBK_FAIL(NBK_INVALID, op, "options->prompt_lengths[%" PRId64 "] is negative",
                    request.slot);
  }
  if (request.has_bad_length) {
    return nbk_refuse_index(op, "options->lengths", &plan->lengths, row, plan->history_columns,
                            "columns in the history");
  }
  const int32_t vocabulary = plan->logits.vocabulary;
  NBK_TRY(check_list(op, "history", &plan->history, request.slot, request.length, vocabulary));
  return check_list(op, "bias_tokens", &plan->bias_tokens, request.slot, request.biases,
                    vocabulary);
}

nbk_status nbk_adjust_logits(const nbk_exec *exec, const nbk_view *out, const nbk_view *logits,
                             const nbk_adjust_logits_options *options) {
  nbk_adjust_logits_options known;
  NBK_TRY(
      nbk_read_flagged(__func__, "options", options, FIRST_OPTIONS_SIZE, &known, sizeof known, 0));
  NBK_TRY(check_company(__func__, &known));
  nbk_operands operands = {.op = __func__};
  nbk_adjust_logits_plan plan = {0};
  NBK_TRY(nbk_add_logits(&operands, logits, &plan.logits));
  const int64_t rows = plan.logits.rows;
  NBK_TRY(nbk_add_operand(
      &operands, out,
      (nbk_role){NULL, "out", NBK_HOLDS_FLOATS, 2, {rows, plan.logits.vocabulary}, true}));
  plan.out = nbk_rows_of(out);
  NBK_TRY(add_tables(&operands, &known, &plan));
  NBK_TRY(add_mask(&operands, known.mask, &plan));
  nbk_allow_in_place(&operands, "out", "logits");
  nbk_launch_context context;
  NBK_TRY(nbk_validate_operands(&operands, exec, &context));
  if (nbk_view_count(out) == 0) return NBK_OK;

  NBK_TRY(nbk_find_faults(&context, &plan.logits.faults));
  for (int64_t row = 0; !plan.logits.faults.word && row < rows; ++row)
    NBK_TRY(refuse_faults(__func__, &plan, row));
  if (context.on_gpu) return nbk_adjust_logits_cuda(&plan, &context);
  nbk_adjust_logits_cpu(&plan);
  return NBK_OK;
}
