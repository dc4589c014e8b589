#include "cpp/kernels/logits/choice.h"

#include <inttypes.h>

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
  *choice = (nbk_choice){nbk_rows_of(out), nbk_rows_of(logits), rows, (int32_t)vocabulary};
  return NBK_OK;
}

uint64_t nbk_best_rank_cpu(const nbk_choice *choice, int64_t row) {
  uint64_t best = 0;
  for (int32_t token = 0; token < choice->vocabulary; ++token) {
    const uint64_t rank = nbk_rank_of(nbk_float_in(&choice->logits, row, token), token);
    if (rank > best) best = rank;
  }
  return best;
}
