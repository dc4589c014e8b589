#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/cpu/float_mode.h"
#include "cpp/kernels/sampling/adjust_logits/plan.h"

enum { SLICE = 4096 };

// Where an entry of a list falls in the slice from `first`, or a negative number if outside it.
static int32_t place_of(const nbk_logits *logits, const nbk_strided *lists, int64_t slot,
                        int32_t entry, int32_t first) {
  const int64_t token = nbk_load_index(lists, slot, entry);
  if (token >= logits->vocabulary) nbk_report_fault(logits->faults, NBK_BAD_TOKEN_ID);
  return token >= first && token < first + SLICE ? (int32_t)token - first : -1;
}

static void adjust_slice(const nbk_adjust_logits_plan *plan, int64_t row,
                         const nbk_request *request, int32_t first) {
  const nbk_logits *logits = &plan->logits;
  int32_t entries[SLICE] = {0};  // In the bias, from 1.
  uint32_t marks[SLICE] = {0};
  for (int32_t i = 0; i < request->biases; ++i) {
    const int32_t at = place_of(logits, &plan->bias_tokens, request->slot, i, first);
    if (at >= 0) entries[at] = i + 1;
  }
  for (int32_t i = 0; i < request->length; ++i) {
    const int32_t at = place_of(logits, &plan->history, request->slot, i, first);
    if (at >= 0) marks[at] = i < request->prompt_length ? NBK_IN_PROMPT : marks[at] + 1;
  }
  nbk_penalties penalties = {0};
  if (request->length > 0) penalties = nbk_penalties_of(plan, request->slot);
  for (int32_t at = 0; at < nbk_min(logits->vocabulary - first, SLICE); ++at) {
    float logit = nbk_float_in(&logits->values, row, first + at);
    if (entries[at]) logit += nbk_float_in(&plan->bias, request->slot, entries[at] - 1);
    if (marks[at]) logit = nbk_penalize(&penalties, marks[at], logit);
    if (!(nbk_allowed_from(plan, row, first + at) & 1)) logit = -INFINITY;
    nbk_set_float_in(&plan->out, row, first + at, logit, NBK_OVERFLOW_NONFINITE);
  }
}

void nbk_adjust_logits_cpu(const nbk_adjust_logits_plan *plan) {
  const fenv_t callers = nbk_enter_default_mode();
  for (int64_t row = 0; row < plan->logits.rows; ++row) {
    const nbk_request request = nbk_request_of(plan, row);
    nbk_report_request(plan->logits.faults, &request);
    for (int32_t first = 0; first < plan->logits.vocabulary; first += SLICE)
      adjust_slice(plan, row, &request, first);
  }
  fesetenv(&callers);
}
