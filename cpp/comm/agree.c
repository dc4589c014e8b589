#include "cpp/comm/agree.h"

#include <stdlib.h>

nbk_status nbk_collective_open(nbk_collective *self, const char *op, const nbk_exec *exec,
                               ncclComm_t comm, const nbk_comm_options *options) {
  const nbk_status of_exec = nbk_read_exec(op, exec, &self->exec);
  self->status = nbk_read_comm_options(op, options, &self->options);
  if (self->status == NBK_OK) self->status = of_exec;
  self->is_checked = !(self->options.flags & NBK_COMM_UNCHECKED);
  NBK_TRY(nbk_link_open(&self->link, op, comm, self->exec.stream, self->options.timeout_ms));
  if (!self->is_checked) return NBK_OK;
  return nbk_runtime_check_not_capturing(self->link.queue, "a checked transfer blocks");
}

// A copy of unpinned memory may wait for the stream with no deadline, so the stream is idle first.
static nbk_status copy_when_idle(const nbk_link *link, void *out, const void *in, size_t bytes) {
  NBK_TRY(nbk_link_drain(link));
  const nbk_block_copy copy = {.out = out, .in = in, .width = (int64_t)bytes, .rows = 1};
  NBK_TRY(nbk_runtime_copy(link->queue, &copy));
  return nbk_runtime_synchronize(link->queue);
}

static nbk_status share(const nbk_link *link, const nbk_call_signature *own,
                        nbk_call_signature *all, size_t bytes) {
  // Not the workspace, which may be the very argument that is wrong.
  void *scratch;
  NBK_TRY(nbk_runtime_allocate(link->queue, NBK_MEMORY_STREAM, bytes, &scratch));
  nbk_call_signature *place = (nbk_call_signature *)scratch + link->rank;
  nbk_status status = copy_when_idle(link, place, own, sizeof *own);
  if (status == NBK_OK) {
    // If this fails, NCCL may yet queue a kernel behind the release, so the memory is given up.
    NBK_TRY(nbk_link_settle(link, ncclAllGather(place, scratch, sizeof *own, ncclUint8, link->comm,
                                                link->queue.stream)));
    status = copy_when_idle(link, all, scratch, bytes);
  }
  nbk_runtime_release(link->queue, NBK_MEMORY_STREAM, scratch);
  return status;
}

nbk_status nbk_agree(const nbk_link *link, const nbk_call_signature *own) {
  const char *op = link->queue.op;
  const size_t bytes = (size_t)link->ranks * sizeof *own;
  nbk_call_signature *all = malloc(bytes);
  if (!all) return NBK_FAIL(NBK_OUT_OF_MEMORY, op, "no memory to compare %d ranks", link->ranks);
  nbk_status status = share(link, own, all, bytes);
  if (status == NBK_OK) status = nbk_compare_call_signatures(op, all, link->rank, link->ranks);
  free(all);
  return status;
}
