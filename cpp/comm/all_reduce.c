// The all-reduce over NCCL: validate, agree, reduce.
#include "cpp/comm/agree.h"
#include "cpp/comm/reduce.h"

static nbk_status all_gather(void *context, void *out, const void *in, int64_t bytes) {
  const nbk_link *link = context;
  return nbk_link_settle(
      link, ncclAllGather(in, out, (size_t)bytes, ncclUint8, link->comm, link->queue.stream));
}

static nbk_status post(const nbk_link *link, uint8_t *out, const uint8_t *in, size_t bytes) {
  const nbk_queue queue = link->queue;
  for (int32_t peer = 0; peer < link->ranks; ++peer) {
    NBK_TRY(nbk_nccl_status(
        queue.op, ncclSend(in + peer * bytes, bytes, ncclUint8, peer, link->comm, queue.stream)));
    NBK_TRY(nbk_nccl_status(
        queue.op, ncclRecv(out + peer * bytes, bytes, ncclUint8, peer, link->comm, queue.stream)));
  }
  return NBK_OK;
}

static nbk_status all_to_all(void *context, void *out, const void *in, int64_t bytes) {
  const nbk_link *link = context;
  NBK_TRY(nbk_nccl_status(link->queue.op, ncclGroupStart()));
  return nbk_link_end_group(link, post(link, out, in, (size_t)bytes));
}

nbk_status nbk_comm_all_reduce(const nbk_exec *exec, const nbk_view *out, const nbk_view *in,
                               const nbk_view *residual, struct ncclComm *comm,
                               const nbk_comm_options *options) {
  nbk_collective self;
  NBK_TRY(nbk_collective_open(&self, __func__, exec, comm, options));
  nbk_link *link = &self.link;
  const nbk_reduce_call call = {link->rank, link->ranks, nbk_cuda(link->queue.device),
                                self.options.chunk_bytes};
  nbk_reduce_plan plan;
  nbk_status status = self.status;
  if (status == NBK_OK) status = nbk_plan_reduce(&call, &self.exec, out, in, residual, &plan);
  if (self.is_checked) {
    const nbk_call_signature signature = nbk_reduce_signature(status, &plan);
    status = nbk_agree(link, &signature);
  }
  NBK_TRY(status);
  NBK_TRY(nbk_reduce(&plan, &(nbk_transport){link, all_gather, all_to_all}));
  return self.is_checked ? nbk_link_drain(link) : NBK_OK;
}
