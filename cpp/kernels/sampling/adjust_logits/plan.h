// A validated nbk_adjust_logits that has logits, and the arithmetic that both back ends share. Each
// takes a slice of the vocabulary at a time, and marks its tokens from the request's lists.
#ifndef CPP_KERNELS_SAMPLING_ADJUST_LOGITS_PLAN_H
#define CPP_KERNELS_SAMPLING_ADJUST_LOGITS_PLAN_H

#include "cpp/kernels/sampling/logits.h"

NBK_BEGIN_C

// A token's mark from the history is its count in the output, plus this if it is in the prompt.
#define NBK_IN_PROMPT 0x80000000U

// A view that is absent has no data.
typedef struct nbk_adjust_logits_plan {
  nbk_rows out;
  nbk_logits logits;
  nbk_strided slots;
  nbk_strided history;
  nbk_strided lengths;
  nbk_strided prompt_lengths;
  nbk_rows repetition;
  nbk_rows frequency;
  nbk_rows presence;
  nbk_strided bias_tokens;
  nbk_rows bias;
  nbk_strided mask;
  int64_t slot_count;
  int64_t mask_words;  // Negative with no mask.
  int32_t history_columns;
  int32_t bias_columns;
} nbk_adjust_logits_plan;

// What a row takes from the tables. With a fault or a negative slot, its lists are empty.
typedef struct nbk_request {
  int64_t slot;
  int32_t length;
  int32_t prompt_length;
  int32_t biases;
  bool has_bad_slot;
  bool has_bad_length;
} nbk_request;

typedef struct nbk_penalties {
  float repetition;
  float frequency;
  float presence;
} nbk_penalties;

NBK_INLINE nbk_request nbk_request_of(const nbk_adjust_logits_plan *plan, int64_t row) {
  nbk_request request = {nbk_index_or(&plan->slots, row, row), 0, 0, 0, false, false};
  const int64_t length = nbk_index_or(&plan->lengths, row, plan->history_columns);
  request.has_bad_slot = request.slot >= plan->slot_count;
  if (request.slot < 0 || request.has_bad_slot) return request;
  const int64_t prompt_length = nbk_index_or(&plan->prompt_lengths, request.slot, 0);
  request.has_bad_length = length < 0 || length > plan->history_columns || prompt_length < 0;
  if (request.has_bad_length) return request;
  request.length = (int32_t)length;
  request.prompt_length = (int32_t)(prompt_length < length ? prompt_length : length);
  request.biases = plan->bias_columns;
  return request;
}

NBK_INLINE void nbk_report_request(nbk_faults faults, const nbk_request *request) {
  if (request->has_bad_slot) nbk_report_fault(faults, NBK_BAD_SLOT);
  if (request->has_bad_length) nbk_report_fault(faults, NBK_BAD_LENGTH);
}

// For a request that has a history.
NBK_INLINE nbk_penalties nbk_penalties_of(const nbk_adjust_logits_plan *plan, int64_t slot) {
  const float repetition = nbk_setting_or(&plan->repetition, slot, 1);
  const nbk_penalties penalties = {repetition > 0 ? repetition : 1,
                                   nbk_setting_or(&plan->frequency, slot, 0),
                                   nbk_setting_or(&plan->presence, slot, 0)};
  return penalties;
}

// `mark` is not 0.
NBK_INLINE float nbk_penalize(const nbk_penalties *penalties, uint32_t mark, float logit) {
  logit = logit > 0 ? logit / penalties->repetition : logit * penalties->repetition;
  const uint32_t count = mark & ~NBK_IN_PROMPT;
  return count ? fmaf(-penalties->frequency, (float)count, logit) - penalties->presence : logit;
}

// The mask's bits from a token's own up to the end of its word.
NBK_INLINE uint32_t nbk_allowed_from(const nbk_adjust_logits_plan *plan, int64_t row,
                                     int32_t token) {
  if (plan->mask_words < 0) return UINT32_MAX;
  if (token / 32 >= plan->mask_words) return 0;
  return (uint32_t)nbk_load_index(&plan->mask, row, token / 32) >> token % 32;
}

void nbk_adjust_logits_cpu(const nbk_adjust_logits_plan *plan);
nbk_status nbk_adjust_logits_cuda(const nbk_adjust_logits_plan *plan,
                                  const nbk_launch_context *context);
nbk_status nbk_adjust_logits_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_SAMPLING_ADJUST_LOGITS_PLAN_H
