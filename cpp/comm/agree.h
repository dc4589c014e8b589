// The first steps of a transfer or an all-reduce.
#ifndef CPP_COMM_AGREE_H
#define CPP_COMM_AGREE_H

#include "cpp/comm/call_signature.h"
#include "cpp/comm/link.h"

typedef struct nbk_collective {
  nbk_link link;
  nbk_exec exec;
  nbk_comm_options options;
  bool is_checked;
  // Of reading `exec` and `options`. A bad argument does not end the call yet, since the other
  // ranks may be waiting to hear of it.
  nbk_status status;
} nbk_collective;

// Fails only where the other ranks cannot be told.
nbk_status nbk_collective_open(nbk_collective *self, const char *op, const nbk_exec *exec,
                               ncclComm_t comm, const nbk_comm_options *options);

// Gives every rank the signatures of all, and compares them. It blocks.
nbk_status nbk_agree(const nbk_link *link, const nbk_call_signature *own);

#endif  // CPP_COMM_AGREE_H
