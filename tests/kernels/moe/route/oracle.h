// Routing by its definition, in double precision and with a full sort.
#ifndef TESTS_KERNELS_MOE_ROUTE_ORACLE_H
#define TESTS_KERNELS_MOE_ROUTE_ORACLE_H

#include "tests/support/harness.h"

enum { ROUTER_MOST_EXPERTS = 1024, ROUTER_MOST_CHOICES = 64 };

typedef struct router {
  int choices;
  nbk_route_score score;
  uint32_t flags;
  bool has_bias;
  bool has_expert_scales;
  float scale;
  int groups;
  int kept_groups;
} router;

// One token. Neither logits nor biases are NaN or +infinity.
typedef struct routed_token {
  int experts;
  double logits[ROUTER_MOST_EXPERTS];
  double biases[ROUTER_MOST_EXPERTS];
  int64_t ids[ROUTER_MOST_CHOICES];  // Negative for padding.
} routed_token;

// Sets the ids. Returns false if they hang on a difference that f32 may not see.
bool oracle_choose_experts(const router *how, routed_token *token);

// A choice's weight before any scale, and the bound of its error in f32.
test_estimate oracle_expert_weight(const router *how, const routed_token *token, int choice);

#endif  // TESTS_KERNELS_MOE_ROUTE_ORACLE_H
