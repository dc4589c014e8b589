// A communicator and a stream for the length of one call: NCCL's errors, and waits with a deadline.
#ifndef CPP_COMM_LINK_H
#define CPP_COMM_LINK_H

#include <nccl.h>
#include <nibkern/comm/comm.h>

#include "cpp/tensor/error.h"
#include "cpp/tensor/runtime.h"

typedef struct nbk_link {
  nbk_queue queue;
  ncclComm_t comm;
  int64_t timeout_ms;
  int32_t rank;
  int32_t ranks;
} nbk_link;

// Fills in the defaults. On failure `options` still has a usable timeout.
nbk_status nbk_read_comm_options(const char *op, const nbk_comm_options *given,
                                 nbk_comm_options *options);

// Waits for what the caller left in progress on the communicator, and asks it who this rank is.
nbk_status nbk_link_open(nbk_link *link, const char *op, ncclComm_t comm, void *stream,
                         int64_t timeout_ms);

// ncclInProgress is no failure.
nbk_status nbk_nccl_status(const char *op, ncclResult_t result);

// Takes the result of an NCCL call, and waits until the call has taken effect. Until then a
// non-blocking communicator has put nothing on the stream, and accepts no other call.
nbk_status nbk_link_settle(const nbk_link *link, ncclResult_t result);

// Ends an NCCL group and settles it, given how posting its messages went. It is closed even after a
// failure, or it would swallow the thread's later NCCL calls.
nbk_status nbk_link_end_group(const nbk_link *link, nbk_status posted);

// Waits for the stream. cudaStreamSynchronize would never return if a peer had died.
nbk_status nbk_link_drain(const nbk_link *link);

#endif  // CPP_COMM_LINK_H
