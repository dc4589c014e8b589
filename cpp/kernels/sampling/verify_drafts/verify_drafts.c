#include <inttypes.h>
#include <nibkern/kernels/sampling/sample/sample.h>
#include <nibkern/kernels/sampling/verify_drafts/verify_drafts.h>

#include "cpp/kernels/sampling/verify_drafts/plan.h"

enum { FIRST_OPTIONS_SIZE = 56 };

static const char *name_of_proposal(const nbk_verify_drafts_plan *plan) {
  return plan->has_probs ? "draft_probs" : "draft_logits";
}

static nbk_status add_proposal(nbk_operands *operands, const nbk_verify_drafts_options *options,
                               nbk_verify_drafts_plan *plan) {
  if (options->draft_probs && options->draft_logits) {
    return NBK_FAIL(NBK_INVALID, operands->op,
                    "options has both draft_probs and draft_logits; give one");
  }
  plan->has_probs = options->draft_probs != NULL;
  const nbk_view *view = plan->has_probs ? options->draft_probs : options->draft_logits;
  if (!view) return NBK_OK;
  const nbk_logits *logits = &plan->sample.logits;
  NBK_TRY(nbk_add_operand(operands, view,
                          (nbk_role){"options",
                                     name_of_proposal(plan),
                                     NBK_HOLDS_FLOATS,
                                     2,
                                     {logits->rows, logits->vocabulary},
                                     false}));
  plan->proposal = *logits;
  plan->proposal.values = nbk_rows_of(view);
  return NBK_OK;
}

static nbk_status check_proposal(const char *op, const nbk_verify_drafts_plan *plan, int64_t row) {
  // By keys, because the caller's mode may take a denormal temperature for 0.
  const float temperature = nbk_setting_or(&plan->sample.temperature, row, 1);
  if (nbk_draft_of(plan, row) < 0 || nbk_key_of(temperature) <= nbk_key_of(0)) return NBK_OK;
  bool is_all_masked = true;
  for (int32_t token = 0; token < plan->proposal.vocabulary; ++token) {
    const float value = nbk_float_in(&plan->proposal.values, row, token);
    if (isnan(value)) {
      return NBK_FAIL(NBK_INVALID, op, "options->%s[%" PRId64 ", %d] is NaN",
                      name_of_proposal(plan), row, token);
    }
    is_all_masked &= value == -INFINITY;
  }
  if (!is_all_masked) return NBK_OK;
  return NBK_FAIL(NBK_INVALID, op, "row %" PRId64 " of options->%s has nothing above -infinity",
                  row, name_of_proposal(plan));
}

// For the CPU with no status word.
static nbk_status refuse_faults(const char *op, const nbk_verify_drafts_plan *plan) {
  NBK_TRY(nbk_check_tokens(op, "drafts", &plan->drafts, &plan->sample.logits));
  for (int64_t row = 0; plan->proposal.values.data && row < plan->proposal.rows; ++row)
    NBK_TRY(check_proposal(op, plan, row));
  for (int64_t request = 0; request < plan->batch; ++request) {
    const nbk_request_rows rows = nbk_rows_of_request(plan, request);
    if (nbk_are_sound(plan, rows)) continue;
    return NBK_FAIL(NBK_INVALID, op,
                    "query_starts gives request %" PRId64 " the rows from %" PRId64
                    " up to %" PRId64 ", and logits has %" PRId64,
                    request, rows.start, rows.end, plan->sample.logits.rows);
  }
  return NBK_OK;
}

nbk_status nbk_verify_drafts(const nbk_exec *exec, const nbk_view *out, const nbk_view *counts,
                             const nbk_view *logits, const nbk_view *drafts,
                             const nbk_view *query_starts, const nbk_view *seeds,
                             const nbk_view *positions, const nbk_verify_drafts_options *options) {
  nbk_verify_drafts_options known;
  NBK_TRY(
      nbk_read_flagged(__func__, "options", options, FIRST_OPTIONS_SIZE, &known, sizeof known, 0));
  const nbk_sample_options settings = {.temperature = known.temperature,
                                       .top_k = known.top_k,
                                       .top_p = known.top_p,
                                       .min_p = known.min_p};
  nbk_operands operands = {.op = __func__};
  nbk_verify_drafts_plan plan = {0};
  NBK_TRY(nbk_add_sampling(&operands, out, logits, seeds, positions, &settings, &plan.sample));
  const int64_t rows = plan.sample.logits.rows;
  NBK_TRY(nbk_add_operand(&operands, drafts,
                          (nbk_role){NULL, "drafts", NBK_HOLDS_INDICES, 1, {rows}, false}));
  NBK_TRY(nbk_add_operand(&operands, counts,
                          (nbk_role){NULL, "counts", NBK_HOLDS_INDICES, 1, {-1}, true}));
  plan.batch = counts->shape[0];
  NBK_TRY(nbk_add_operand(
      &operands, query_starts,
      (nbk_role){NULL, "query_starts", NBK_HOLDS_INDICES, 1, {plan.batch + 1}, false}));
  if (counts->dtype == NBK_I32 && rows > INT32_MAX) {
    return NBK_FAIL(NBK_TOO_LARGE, __func__, "counts is i32, and logits has %" PRId64 " rows",
                    rows);
  }
  NBK_TRY(add_proposal(&operands, &known, &plan));
  nbk_launch_context context;
  NBK_TRY(nbk_validate_operands(&operands, exec, &context));
  if (rows == 0 && plan.batch == 0) return NBK_OK;

  plan.drafts = nbk_strided_of(drafts);
  plan.query_starts = nbk_strided_of(query_starts);
  plan.chosen = nbk_strided_of(out);
  plan.counts = nbk_rows_of(counts);
  NBK_TRY(nbk_watch_logits(&context, &plan.sample.logits));
  plan.proposal.faults = plan.sample.logits.faults;
  if (!plan.proposal.faults.word) NBK_TRY(refuse_faults(__func__, &plan));
  if (context.on_gpu) return nbk_verify_drafts_cuda(&plan, &context);
  nbk_verify_drafts_cpu(&plan);
  return NBK_OK;
}
