// Runs a test as several processes, which real NCCL connects over loopback.
#ifndef TESTS_COMM_RANKS_H
#define TESTS_COMM_RANKS_H

#include <nibkern/comm/comm.h>

#include "tests/comm/transfers.h"

typedef struct member {
  int32_t rank;
  int32_t ranks;
  nbk_device device;
  nbk_comm_id id;
  nbk_comm_options options;
  struct ncclComm *comm;
  void *stream;
} member;

// Every suite's init: needs a GPU, and keeps NCCL on loopback.
void require_loopback(void);

// In the test's own process this starts the ranks, waits for them and returns false. Each is this
// binary running this test again, where it returns true. If `last_dies`, that rank must not pass.
bool become_rank(member *self, int32_t ranks, bool last_dies);

void join(member *self, uint32_t flags);
void leave(member *self);

void prepare(transfer *made, const member *self, const transfer_case *which,
             nbk_direction direction, int32_t root);
nbk_status run(const transfer *made, const member *self, uint32_t flags);

#endif  // TESTS_COMM_RANKS_H
