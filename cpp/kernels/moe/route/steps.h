// The steps of routing that both back ends share.
#ifndef CPP_KERNELS_MOE_ROUTE_STEPS_H
#define CPP_KERNELS_MOE_ROUTE_STEPS_H

#include <float.h>
#include <nibkern/kernels/moe/route/route.h>

#include "cpp/kernels/common/math/logit_key.h"
#include "cpp/kernels/moe/route/plan.h"

// Below the key of any logit: an expert that is taken, or whose group is left out.
enum { NBK_NO_KEY = 0 };

// A logit or a bias as the other steps take it: finite, or -infinity.
NBK_INLINE float nbk_tamed(float value) {
  return value != value ? -INFINITY : fminf(value, FLT_MAX);
}

// A softmax's score is relative to that of `peak`, and still to be divided by a sum.
NBK_INLINE float nbk_route_score_of(nbk_route_score score, float logit, float peak) {
  if (score == NBK_ROUTE_SOFTMAX) return logit == -INFINITY ? 0.0F : expf(logit - peak);
  if (score == NBK_ROUTE_SIGMOID) return 1.0F / (1.0F + expf(-logit));
  // Past 20 either way, f32 cannot tell softplus from its asymptote.
  if (logit < -20) return expf(0.5F * logit);
  return sqrtf(logit > 20 ? logit : log1pf(expf(logit)));
}

// What to divide scores by. A softmax's sum is 0 or at least 1, so the term changes none of those.
NBK_INLINE float nbk_route_divisor(float sum) { return sum + 1e-20F; }

// Whether the choice looks at the scores, and not at the logits alone.
NBK_INLINE bool nbk_chooses_by_scores(const nbk_route_plan *plan) {
  return plan->selection_bias.data || plan->sums_best_two;
}

// Whether a softmax over the whole row is needed.
NBK_INLINE bool nbk_needs_row_sum(const nbk_route_plan *plan) {
  return plan->score == NBK_ROUTE_SOFTMAX && (!plan->renormalises || nbk_chooses_by_scores(plan));
}

typedef struct nbk_best_two {
  float first;
  float second;
} nbk_best_two;

NBK_INLINE nbk_best_two nbk_with_candidate(nbk_best_two best, float value) {
  const nbk_best_two next = {fmaxf(best.first, value),
                             fmaxf(best.second, fminf(best.first, value))};
  return next;
}

NBK_INLINE uint32_t nbk_group_key(const nbk_route_plan *plan, nbk_best_two best) {
  const bool has_second = plan->sums_best_two && best.second > -INFINITY;
  return nbk_key_of(has_second ? best.first + best.second : best.first);
}

NBK_INLINE bool nbk_keeps_group(const nbk_route_plan *plan, const uint32_t *keys, int32_t group) {
  int32_t ahead = 0;
  for (int32_t other = 0; other < plan->groups; ++other)
    ahead += keys[other] > keys[group] || (keys[other] == keys[group] && other < group);
  return ahead < plan->kept_groups;
}

#endif  // CPP_KERNELS_MOE_ROUTE_STEPS_H
