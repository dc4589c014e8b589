#include "tests/kernels/moe/route/oracle.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "tests/support/tolerances.h"

// An expert or a group. Those with the same inputs tie in any precision.
typedef struct entry {
  double merit;
  double error;
  int id;
  double inputs[4];
} entry;

static int best_first(const void *left, const void *right) {
  const entry *a = left;
  const entry *b = right;
  if (a->merit != b->merit) return a->merit > b->merit ? -1 : 1;
  return a->id - b->id;
}

static bool are_clearly_ordered(const entry *a, const entry *b) {
  if (b->merit == -INFINITY || a->merit - b->merit >= a->error + b->error) return true;
  for (int i = 0; i < COUNT_OF(a->inputs); ++i) {
    if (a->inputs[i] != b->inputs[i]) return false;
  }
  return true;
}

// The logits that a softmax or a renormalisation is over.
typedef struct pool {
  double peak;
  double sum;
} pool;

static double score_of(nbk_route_score score, double logit, double peak) {
  if (logit == -INFINITY) return 0;
  if (score == NBK_ROUTE_SOFTMAX) return exp(logit - peak);
  if (score == NBK_ROUTE_SIGMOID) return 1 / (1 + exp(-logit));
  return sqrt(fmax(logit, 0) + log1p(exp(-fabs(logit))));
}

static pool pool_of(nbk_route_score score, const double *logits, int count) {
  pool all = {-INFINITY, score == NBK_ROUTE_SOFTMAX ? 0 : 1e-20};
  for (int i = 0; i < count; ++i) all.peak = fmax(all.peak, logits[i]);
  for (int i = 0; i < count; ++i) all.sum += score_of(score, logits[i], all.peak);
  return all;
}

static pool whole_row(const router *how, const routed_token *token) {
  return how->score == NBK_ROUTE_SOFTMAX ? pool_of(how->score, token->logits, token->experts)
                                         : (pool){0, 1};
}

static test_estimate share_of(nbk_route_score score, double logit, pool all) {
  if (logit == -INFINITY) return (test_estimate){0, 0};
  const double share = score_of(score, logit, all.peak) / all.sum;
  const double spread = score == NBK_ROUTE_SOFTMAX ? all.peak - logit : 0;
  // A score below f32's normal range may be lost.
  return (test_estimate){share, share * ROUTE_EPSILONS(spread) * FLT_EPSILON + FLT_MIN / all.sum};
}

static entry by_logit(const routed_token *token, int id) {
  return (entry){.merit = token->logits[id], .id = id};
}

static entry by_score(const router *how, const routed_token *token, int id, pool row) {
  const double logit = token->logits[id];
  const double bias = how->has_bias ? token->biases[id] : 0;
  if (logit == -INFINITY || bias == -INFINITY) return (entry){.merit = -INFINITY, .id = id};
  const test_estimate score = share_of(how->score, logit, row);
  const double merit = score.value + bias;
  return (entry){merit, score.bound + fabs(merit) * FLT_EPSILON, id, {logit, bias}};
}

static entry score_group(const router *how, const routed_token *token, int group, pool row) {
  const bool sums_two = how->flags & NBK_ROUTE_GROUP_BEST_TWO;
  const int size = token->experts / how->groups;
  entry members[ROUTER_MOST_EXPERTS];
  for (int i = 0; i < size; ++i) {
    const int id = group * size + i;
    members[i] = how->has_bias || sums_two ? by_score(how, token, id, row) : by_logit(token, id);
  }
  qsort(members, (size_t)size, sizeof(entry), best_first);
  entry whole = members[0];
  whole.id = group;
  if (sums_two && members[1].merit > -INFINITY) {
    whole.merit += members[1].merit;
    whole.error += members[1].error;
    memcpy(&whole.inputs[2], members[1].inputs, 2 * sizeof(double));
  }
  return whole;
}

// Sorts, and tells whether each of the places from `first` to `last` is clear of all later ones.
static bool sort_clearly(entry *entries, int count, int first, int last) {
  qsort(entries, (size_t)count, sizeof(entry), best_first);
  bool is_clear = true;
  for (int i = 0; i <= last; ++i) {
    for (int j = nbk_max(i, first) + 1; j < count; ++j)
      is_clear &= are_clearly_ordered(&entries[i], &entries[j]);
  }
  return is_clear;
}

bool oracle_choose_experts(const router *how, routed_token *token) {
  const pool row = whole_row(how, token);
  entry groups[ROUTER_MOST_EXPERTS] = {0};
  const int kept = nbk_max(how->kept_groups, 1);
  for (int i = 0; i < how->groups; ++i) groups[i] = score_group(how, token, i, row);
  bool is_clear = sort_clearly(groups, how->groups, kept - 1, kept - 1);

  entry experts[ROUTER_MOST_EXPERTS] = {0};
  const int size = token->experts / nbk_max(how->groups, 1);
  for (int i = 0; i < kept * size; ++i) {
    const int id = groups[i / size].id * size + i % size;
    experts[i] = how->has_bias ? by_score(how, token, id, row) : by_logit(token, id);
  }
  is_clear &= sort_clearly(experts, kept * size, 0, how->choices - 1);
  for (int i = 0; i < how->choices; ++i) token->ids[i] = experts[i].id;
  return is_clear;
}

test_estimate oracle_expert_weight(const router *how, const routed_token *token, int choice) {
  double chosen[ROUTER_MOST_CHOICES] = {0};
  for (int i = 0; i < how->choices; ++i)
    chosen[i] = token->ids[i] < 0 ? -INFINITY : token->logits[token->ids[i]];
  return share_of(how->score, chosen[choice],
                  how->flags & NBK_ROUTE_RENORMALIZE ? pool_of(how->score, chosen, how->choices)
                                                     : whole_row(how, token));
}
