// Carries out one rank's schedule with NCCL's sends and receives.
#ifndef CPP_COMM_EXCHANGE_H
#define CPP_COMM_EXCHANGE_H

#include "cpp/comm/link.h"
#include "cpp/comm/plan.h"

// What reading a source in host memory takes.
typedef struct nbk_uploader {
  void *stream;
  void *chunk;
} nbk_uploader;

// Apart from nbk_exchange, so that the ranks can agree on a failure here. It starts out zeroed, and
// is closed either way.
nbk_status nbk_uploader_open(nbk_uploader *uploader, const nbk_link *link, int64_t chunk_bytes);
void nbk_uploader_close(nbk_uploader *uploader);

nbk_status nbk_exchange(const nbk_link *link, const nbk_exec *exec, const nbk_comm_plan *plan,
                        const nbk_uploader *uploader);

#endif  // CPP_COMM_EXCHANGE_H
