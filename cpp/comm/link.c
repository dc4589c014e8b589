#include "cpp/comm/link.h"

#include <inttypes.h>
#include <sched.h>
#include <time.h>

enum {
  FIRST_OPTIONS_SIZE = 24,
  DEFAULT_TIMEOUT_MS = 60000,
  DEFAULT_CHUNK_BYTES = 16 << 20,
  SLOT_ALIGNMENT = 256,
  // A short wait spins, for its latency. A long one sleeps, to leave the core to NCCL's threads.
  SPIN_MS = 2,
  NAP_NS = 50000,
};

nbk_status nbk_read_comm_options(const char *op, const nbk_comm_options *given,
                                 nbk_comm_options *options) {
  const nbk_status read =
      nbk_read_sized(op, "options", given, FIRST_OPTIONS_SIZE, options, sizeof *options);
  const int64_t timeout_ms = options->timeout_ms;
  if (timeout_ms <= 0) options->timeout_ms = DEFAULT_TIMEOUT_MS;
  if (options->chunk_bytes == 0) options->chunk_bytes = DEFAULT_CHUNK_BYTES;
  NBK_TRY(read);
  if (options->flags & ~(uint32_t)(NBK_COMM_UNCHECKED | NBK_COMM_BLOCKING)) {
    return NBK_FAIL(NBK_UNSUPPORTED, op, "options->flags is 0x%x, which has unknown bits",
                    options->flags);
  }
  if (timeout_ms < 0) {
    return NBK_FAIL(NBK_INVALID, op, "options->timeout_ms is %" PRId64 "; it cannot be negative",
                    timeout_ms);
  }
  const int64_t chunk = options->chunk_bytes;
  if (chunk < 0 || chunk % SLOT_ALIGNMENT != 0 || chunk > INT64_C(1) << 40) {
    return NBK_FAIL(NBK_INVALID, op,
                    "options->chunk_bytes is %" PRId64 "; it must be a multiple of %d, up to 2^40",
                    chunk, SLOT_ALIGNMENT);
  }
  return NBK_OK;
}

nbk_status nbk_nccl_status(const char *op, ncclResult_t result) {
  if (result == ncclSuccess || result == ncclInProgress) return NBK_OK;
  // Whether NCCL notices a dead peer before the deadline depends on the transport. Callers get one
  // status either way.
  const nbk_status status = result == ncclRemoteError ? NBK_TIMEOUT : NBK_DEVICE_FAILURE;
  return NBK_FAIL(status, op, "NCCL: %s. %s", ncclGetErrorString(result), ncclGetLastError(NULL));
}

static int64_t now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static nbk_status poll_until_done(const nbk_link *link, bool with_stream) {
  const char *op = link->queue.op;
  for (const int64_t start = now_ms();;) {
    bool idle = true;
    ncclResult_t state = ncclSuccess;
    // The stream goes first: a kernel that has just ended may have ended with an error.
    if (with_stream) NBK_TRY(nbk_runtime_is_idle(link->queue, &idle));
    NBK_TRY(nbk_nccl_status(op, ncclCommGetAsyncError(link->comm, &state)));
    NBK_TRY(nbk_nccl_status(op, state));
    if (idle && state == ncclSuccess) return NBK_OK;
    const int64_t waited = now_ms() - start;
    if (waited > link->timeout_ms) {
      return NBK_FAIL(NBK_TIMEOUT, op,
                      "the other ranks did not answer within options->timeout_ms, %" PRId64,
                      link->timeout_ms);
    }
    if (waited < SPIN_MS) {
      sched_yield();
    } else {
      nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
    }
  }
}

nbk_status nbk_link_settle(const nbk_link *link, ncclResult_t result) {
  NBK_TRY(nbk_nccl_status(link->queue.op, result));
  return poll_until_done(link, false);
}

nbk_status nbk_link_end_group(const nbk_link *link, nbk_status posted) {
  const ncclResult_t result = ncclGroupEnd();
  return posted == NBK_OK ? nbk_link_settle(link, result) : posted;
}

nbk_status nbk_link_drain(const nbk_link *link) { return poll_until_done(link, true); }

nbk_status nbk_link_open(nbk_link *link, const char *op, ncclComm_t comm, void *stream,
                         int64_t timeout_ms) {
  NBK_REQUIRE_POINTER(op, comm);
  *link = (nbk_link){.queue = {op, stream, 0}, .comm = comm, .timeout_ms = timeout_ms};
  NBK_TRY(poll_until_done(link, false));
  NBK_TRY(nbk_nccl_status(op, ncclCommCuDevice(comm, &link->queue.device)));
  NBK_TRY(nbk_nccl_status(op, ncclCommUserRank(comm, &link->rank)));
  return nbk_nccl_status(op, ncclCommCount(comm, &link->ranks));
}
