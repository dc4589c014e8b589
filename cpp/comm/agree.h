// The first step of a checked transfer.
#ifndef CPP_COMM_AGREE_H
#define CPP_COMM_AGREE_H

#include "cpp/comm/call_signature.h"
#include "cpp/comm/link.h"

// Gives every rank the signatures of all, and compares them. It blocks.
nbk_status nbk_agree(const nbk_link *link, const nbk_call_signature *own);

#endif  // CPP_COMM_AGREE_H
