// What the ranks of a checked transfer must agree on, in words that also serve as the message.
#ifndef CPP_COMM_CALL_SIGNATURE_H
#define CPP_COMM_CALL_SIGNATURE_H

#include "cpp/comm/plan.h"

typedef struct nbk_call_signature {
  nbk_status status;  // Of the rank's own checks. If they failed, the text is their message.
  char text[508];
} nbk_call_signature;

// `plan` is read only if `status` is NBK_OK.
nbk_call_signature nbk_call_signature_of(nbk_status status, const nbk_comm_plan *plan);

// Given the signatures of all, every rank succeeds or every rank fails.
nbk_status nbk_compare_call_signatures(const char *op, const nbk_call_signature *all, int32_t rank,
                                       int32_t ranks);

#endif  // CPP_COMM_CALL_SIGNATURE_H
