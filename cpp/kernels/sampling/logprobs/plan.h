// A validated nbk_logprobs that has rows, and the arithmetic that both back ends share.
#ifndef CPP_KERNELS_SAMPLING_LOGPROBS_PLAN_H
#define CPP_KERNELS_SAMPLING_LOGPROBS_PLAN_H

#include "cpp/kernels/sampling/cut.h"

NBK_BEGIN_C

enum { NBK_MOST_TOP_TOKENS = 1024 };

typedef struct nbk_logprobs_plan {
  nbk_rows out;  // One row, with a column for each row of logits.
  nbk_logits logits;
  nbk_strided tokens;
  nbk_rows temperature;  // No data if absent.
  nbk_rows top_tokens;
  nbk_rows top_logprobs;
  int32_t top;  // Their columns.
  float one;    // The peak's weight: the greatest power of two with which no total overflows.
} nbk_logprobs_plan;

typedef struct nbk_log_softmax {
  float peak;
  float temperature;
  float log_total;  // Of the weights, over the peak's.
} nbk_log_softmax;

NBK_INLINE float nbk_temperature_of(const nbk_logprobs_plan *plan, int64_t row) {
  const float given = nbk_setting_or(&plan->temperature, row, 1);
  return given > 0 ? given : 1;
}

// From -infinity to 0, and never NaN.
NBK_INLINE float nbk_exponent_of(const nbk_log_softmax *softmax, float logit) {
  if (!(logit > -INFINITY)) return -INFINITY;
  if (logit == softmax->peak) return 0;
  return fmaxf((logit - softmax->peak) / softmax->temperature, -INFINITY);
}

NBK_INLINE uint64_t nbk_weight_of(const nbk_logprobs_plan *plan, const nbk_log_softmax *softmax,
                                  float logit) {
  return (uint64_t)llrintf(expf(nbk_exponent_of(softmax, logit)) * plan->one);
}

// Without the peak's own weight, a token that is nearly certain keeps its relative precision.
NBK_INLINE float nbk_log_of_total(const nbk_logprobs_plan *plan, uint64_t total) {
  return total ? log1pf((float)(total - (uint64_t)plan->one) / plan->one) : 0;
}

NBK_INLINE float nbk_logprob_of(const nbk_log_softmax *softmax, float logit) {
  return nbk_exponent_of(softmax, logit) - softmax->log_total;
}

NBK_INLINE void nbk_write_logprob(const nbk_logprobs_plan *plan, int64_t row,
                                  const nbk_log_softmax *softmax) {
  const nbk_logits *logits = &plan->logits;
  const int64_t token = nbk_load_index(&plan->tokens, 0, row);
  float logprob = 0;
  if (token >= logits->vocabulary) {
    nbk_report_fault(logits->faults, NBK_BAD_TOKEN_ID);
    if (logits->faults.poisons) logprob = NAN;
  } else if (token >= 0) {
    logprob = nbk_logprob_of(softmax, nbk_float_in(&logits->values, row, token));
  }
  nbk_set_float_in(&plan->out, 0, row, logprob, NBK_OVERFLOW_NONFINITE);
}

// Writes one of the row's top ranks, which are in any order, to its column.
NBK_INLINE void nbk_write_top(const nbk_logprobs_plan *plan, int64_t row,
                              const nbk_log_softmax *softmax, const uint64_t *ranks, int index) {
  const uint64_t rank = ranks[index];
  int column = 0;
  for (int i = 0; i < plan->top; ++i) column += ranks[i] > rank;
  nbk_set_index_in(&plan->top_tokens, row, column, nbk_token_of(rank));
  nbk_set_float_in(&plan->top_logprobs, row, column,
                   nbk_logprob_of(softmax, nbk_logit_of_rank(rank)), NBK_OVERFLOW_NONFINITE);
}

void nbk_logprobs_cpu(const nbk_logprobs_plan *plan);
nbk_status nbk_logprobs_cuda(const nbk_logprobs_plan *plan, const nbk_launch_context *context);
nbk_status nbk_logprobs_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_SAMPLING_LOGPROBS_PLAN_H
