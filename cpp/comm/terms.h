// What the ranks of a checked transfer must agree on, in words that also serve as the message.
#ifndef CPP_COMM_TERMS_H
#define CPP_COMM_TERMS_H

#include "cpp/comm/plan.h"

typedef struct nbk_terms {
  nbk_status status;  // Of the rank's own checks. If they failed, the text is their message.
  char text[508];
} nbk_terms;

// `plan` is read only if `status` is NBK_OK.
nbk_terms nbk_terms_of(nbk_status status, const nbk_comm_plan *plan);

// Given the terms of all, every rank succeeds or every rank fails.
nbk_status nbk_compare_terms(const char *op, const nbk_terms *all, int32_t rank, int32_t ranks);

#endif  // CPP_COMM_TERMS_H
