#include "cpp/kernels/sampling/choice.h"

#include <inttypes.h>

#include "cpp/kernels/common/host/logits_check.h"

nbk_status nbk_add_choice(nbk_operands *operands, const nbk_view *out, const nbk_view *logits,
                          nbk_choice *choice) {
  NBK_TRY(nbk_add_operand(operands, logits,
                          (nbk_role){NULL, "logits", NBK_HOLDS_FLOATS, 2, {-1, -1}, false}));
  const int64_t rows = logits->shape[0];
  const int64_t vocabulary = logits->shape[1];
  if (vocabulary > NBK_MOST_VOCABULARY) {
    return NBK_FAIL(NBK_TOO_LARGE, operands->op, "logits has %" PRId64 " columns, more than 2^30",
                    vocabulary);
  }
  if (rows > 0 && vocabulary == 0)
    return NBK_FAIL(NBK_INVALID, operands->op, "logits has no columns to choose from");
  NBK_TRY(
      nbk_add_operand(operands, out, (nbk_role){NULL, "out", NBK_HOLDS_INDICES, 1, {rows}, true}));
  *choice = (nbk_choice){.out = nbk_rows_of(out),
                         .logits = nbk_rows_of(logits),
                         .rows = rows,
                         .vocabulary = (int32_t)vocabulary};
  return NBK_OK;
}

nbk_status nbk_watch_choice(const nbk_launch_context *context, nbk_choice *choice) {
  NBK_TRY(nbk_find_faults(context, &choice->faults));
  for (int64_t row = 0; !choice->faults.word && row < choice->rows; ++row)
    NBK_TRY(nbk_check_logits(context->queue.op, &choice->logits, row, choice->vocabulary));
  return NBK_OK;
}

uint64_t nbk_best_rank_cpu(const nbk_choice *choice, int64_t row) {
  uint64_t best = 0;
  for (int32_t token = 0; token < choice->vocabulary; ++token) {
    const float logit = nbk_float_in(&choice->logits, row, token);
    if (isnan(logit)) nbk_report_fault(choice->faults, NBK_NAN_LOGIT);
    const uint64_t rank = nbk_rank_of(logit, token);
    if (rank > best) best = rank;
  }
  return best;
}
