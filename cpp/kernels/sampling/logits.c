#include "cpp/kernels/sampling/logits.h"

#include <inttypes.h>

#include "cpp/kernels/common/host/logits_check.h"

nbk_status nbk_add_logits(nbk_operands *operands, const nbk_view *view, nbk_logits *logits) {
  NBK_TRY(nbk_add_operand(operands, view,
                          (nbk_role){NULL, "logits", NBK_HOLDS_FLOATS, 2, {-1, -1}, false}));
  const int64_t rows = view->shape[0];
  const int64_t vocabulary = view->shape[1];
  if (vocabulary > NBK_MOST_VOCABULARY) {
    return NBK_FAIL(NBK_TOO_LARGE, operands->op, "logits has %" PRId64 " columns, more than 2^30",
                    vocabulary);
  }
  *logits =
      (nbk_logits){.values = nbk_rows_of(view), .rows = rows, .vocabulary = (int32_t)vocabulary};
  return NBK_OK;
}

nbk_status nbk_add_setting(nbk_operands *operands, const nbk_view *view, const char *name,
                           nbk_holds holds, int64_t count) {
  if (!view) return NBK_OK;
  return nbk_add_operand(operands, view, (nbk_role){"options", name, holds, 1, {count}, false});
}

nbk_status nbk_watch_logits(const nbk_launch_context *context, nbk_logits *logits) {
  if (logits->rows > 0 && logits->vocabulary == 0)
    return NBK_FAIL(NBK_INVALID, context->queue.op, "logits has no columns to choose from");
  NBK_TRY(nbk_find_faults(context, &logits->faults));
  for (int64_t row = 0; !logits->faults.word && row < logits->rows; ++row)
    NBK_TRY(nbk_check_logits(context->queue.op, &logits->values, row, logits->vocabulary));
  return NBK_OK;
}

nbk_status nbk_check_tokens(const char *op, const char *name, const nbk_strided *tokens,
                            const nbk_logits *logits) {
  for (int64_t row = 0; !logits->faults.word && row < logits->rows; ++row) {
    if (nbk_load_index(tokens, 0, row) >= logits->vocabulary)
      return nbk_refuse_index(op, name, tokens, row, logits->vocabulary, "logits in a row");
  }
  return NBK_OK;
}

uint64_t nbk_best_rank_cpu(const nbk_logits *logits, int64_t row) {
  uint64_t best = 0;
  for (int32_t token = 0; token < logits->vocabulary; ++token) {
    const float logit = nbk_float_in(&logits->values, row, token);
    if (isnan(logit)) nbk_report_fault(logits->faults, NBK_NAN_LOGIT);
    const uint64_t rank = nbk_rank_of(logit, token);
    if (rank > best) best = rank;
  }
  nbk_check_best(logits, best);
  return best;
}
