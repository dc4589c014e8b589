// The three transfers: validate, agree, exchange.
#include "cpp/comm/agree.h"
#include "cpp/comm/exchange.h"
#include "cpp/comm/validate.h"

static nbk_status run_checked(const nbk_link *link, const nbk_exec *exec, const nbk_comm_plan *plan,
                              const nbk_uploader *uploader, nbk_status planned) {
  const nbk_call_signature signature = nbk_call_signature_of(planned, plan);
  NBK_TRY(nbk_agree(link, &signature));
  NBK_TRY(nbk_exchange(link, exec, plan, uploader));
  return nbk_link_drain(link);
}

static nbk_status transfer(nbk_direction direction, const nbk_exec *exec, const nbk_quantized *out,
                           const nbk_quantized *in, const nbk_split *split, int32_t root,
                           ncclComm_t comm, const nbk_comm_options *options) {
  nbk_collective self;
  NBK_TRY(nbk_collective_open(&self, nbk_direction_op(direction), exec, comm, options));
  const nbk_link *link = &self.link;
  const nbk_comm_call call = {
      direction, root, link->rank, link->ranks, link->queue.device, self.options.chunk_bytes};
  nbk_comm_plan plan;
  nbk_uploader uploader = {0};
  nbk_status status = self.status;
  if (status == NBK_OK) status = nbk_plan_transfer(&call, &self.exec, out, in, split, &plan);
  if (status == NBK_OK && plan.reads_host)
    status = nbk_uploader_open(&uploader, link, call.chunk_bytes);
  if (self.is_checked) {
    status = run_checked(link, &self.exec, &plan, &uploader, status);
  } else if (status == NBK_OK) {
    status = nbk_exchange(link, &self.exec, &plan, &uploader);
  }
  nbk_uploader_close(&uploader);
  return status;
}

nbk_status nbk_comm_workspace(uint64_t *bytes, int32_t ranks, const nbk_comm_options *options) {
  NBK_REQUIRE_POINTER(__func__, bytes);
  nbk_comm_options known;
  NBK_TRY(nbk_read_comm_options(__func__, options, &known));
  if (ranks < 1 || ranks > 1 << 20)
    return NBK_FAIL(NBK_INVALID, __func__, "ranks is %d; the range is 1 to 2^20", ranks);
  *bytes = nbk_slots_bytes(ranks, known.chunk_bytes);
  return NBK_OK;
}

nbk_status nbk_comm_scatter(const nbk_exec *exec, const nbk_quantized *out, const nbk_quantized *in,
                            const nbk_split *split, int32_t root, struct ncclComm *comm,
                            const nbk_comm_options *options) {
  return transfer(NBK_SCATTER, exec, out, in, split, root, comm, options);
}

nbk_status nbk_comm_gather(const nbk_exec *exec, const nbk_quantized *out, const nbk_quantized *in,
                           const nbk_split *split, int32_t root, struct ncclComm *comm,
                           const nbk_comm_options *options) {
  return transfer(NBK_GATHER, exec, out, in, split, root, comm, options);
}

nbk_status nbk_comm_all_gather(const nbk_exec *exec, const nbk_quantized *out,
                               const nbk_quantized *in, const nbk_split *split,
                               struct ncclComm *comm, const nbk_comm_options *options) {
  return transfer(NBK_ALL_GATHER, exec, out, in, split, NBK_EVERY_RANK, comm, options);
}
