// A validated nbk_verify_drafts that has rows or requests, and the arithmetic that both back ends
// share. Each row chooses its token alone. The residual has no mass at a rejected draft, so a draft
// is accepted exactly if it is its row's token.
#ifndef CPP_KERNELS_SAMPLING_VERIFY_DRAFTS_PLAN_H
#define CPP_KERNELS_SAMPLING_VERIFY_DRAFTS_PLAN_H

#include "cpp/kernels/sampling/sample/plan.h"

NBK_BEGIN_C

typedef struct nbk_verify_drafts_plan {
  nbk_sample_plan sample;
  nbk_logits proposal;  // The draft's logits or probabilities. No data if absent.
  bool has_probs;
  nbk_strided drafts;
  nbk_strided query_starts;
  nbk_strided chosen;  // sample.out, for reading.
  nbk_rows counts;
  int64_t batch;
} nbk_verify_drafts_plan;

// Negative for none.
NBK_INLINE int32_t nbk_draft_of(const nbk_verify_drafts_plan *plan, int64_t row) {
  const int64_t draft = nbk_load_index(&plan->drafts, 0, row);
  return draft >= 0 && draft < plan->sample.logits.vocabulary ? (int32_t)draft : -1;
}

// For probabilities, and for logits that are all masked, which then have no mass.
NBK_INLINE nbk_softmax nbk_no_softmax(void) {
  const nbk_softmax softmax = {-INFINITY, 1, 0};
  return softmax;
}

NBK_INLINE uint64_t nbk_proposed_mass(const nbk_verify_drafts_plan *plan,
                                      const nbk_softmax *softmax, float value) {
  return plan->has_probs ? nbk_fixed_point(value > 1 ? 1 : value) : nbk_mass_of(softmax, value);
}

// Brings the proposal's masses to the target's total.
NBK_INLINE float nbk_ratio_of(uint64_t total, uint64_t proposed_total) {
  return (float)((double)total / (double)proposed_total);
}

// A mass is exact in f32, and so the product of two floats in a double. Both functions therefore
// agree on whether p is above q.
NBK_INLINE bool nbk_accepts(const nbk_settings *settings, uint64_t mass, uint64_t proposed,
                            float ratio) {
  return (double)proposed * ratio * (settings->random.words[2] * 0x1p-32) < (double)mass;
}

NBK_INLINE uint64_t nbk_residual_mass(uint64_t mass, uint64_t proposed, float ratio) {
  return (uint64_t)llrintf(fmaxf(fmaf(-(float)proposed, ratio, (float)mass), 0));
}

NBK_INLINE uint64_t nbk_bits_of_residual(const nbk_settings *settings) {
  return (uint64_t)settings->random.words[3] << 32;
}

typedef struct nbk_request_rows {
  int64_t start;
  int64_t end;
} nbk_request_rows;

NBK_INLINE nbk_request_rows nbk_rows_of_request(const nbk_verify_drafts_plan *plan,
                                                int64_t request) {
  const nbk_request_rows rows = {nbk_load_index(&plan->query_starts, 0, request),
                                 nbk_load_index(&plan->query_starts, 0, request + 1)};
  return rows;
}

NBK_INLINE bool nbk_are_sound(const nbk_verify_drafts_plan *plan, nbk_request_rows rows) {
  return rows.start >= 0 && rows.start <= rows.end && rows.end <= plan->sample.logits.rows;
}

// Whether a request that reaches this row ends with it.
NBK_INLINE bool nbk_ends_at(const nbk_verify_drafts_plan *plan, nbk_request_rows rows,
                            int64_t row) {
  return row == rows.end - 1 ||
         nbk_load_index(&plan->chosen, 0, row) != nbk_load_index(&plan->drafts, 0, row);
}

NBK_INLINE void nbk_check_draft(const nbk_verify_drafts_plan *plan, int64_t row) {
  const nbk_logits *logits = &plan->sample.logits;
  if (nbk_load_index(&plan->drafts, 0, row) >= logits->vocabulary)
    nbk_report_fault(logits->faults, NBK_BAD_TOKEN_ID);
}

void nbk_verify_drafts_cpu(const nbk_verify_drafts_plan *plan);
nbk_status nbk_verify_drafts_cuda(const nbk_verify_drafts_plan *plan,
                                  const nbk_launch_context *context);
nbk_status nbk_verify_drafts_cuda_load(nbk_queue queue);

NBK_END_C

#endif  // CPP_KERNELS_SAMPLING_VERIFY_DRAFTS_PLAN_H
