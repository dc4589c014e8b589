// The first step of a checked transfer.
#ifndef CPP_COMM_AGREE_H
#define CPP_COMM_AGREE_H

#include "cpp/comm/link.h"
#include "cpp/comm/terms.h"

// Gives every rank the terms of all, and compares them. It blocks.
nbk_status nbk_agree(const nbk_link *link, const nbk_terms *own);

#endif  // CPP_COMM_AGREE_H
