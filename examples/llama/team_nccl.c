#include "examples/llama/team_nccl.h"

#include <cuda_runtime_api.h>
#include <nccl.h>
#include <stdlib.h>

#include "examples/llama/error.h"

// A launch blocks, with no deadline, once about a thousand are queued behind a stalled rank.
enum { MOST_QUEUED = 32, CHUNK_BYTES = 4 << 20 };

typedef struct nccl_team {
  ncclComm_t comm;  // NULL once abandoned.
  nbk_comm_options options;
  nbk_tensor workspace;
  int64_t queued;  // Rounds of collectives since the last wait.
} nccl_team;

static bool nccl_ok(ncclResult_t result) {
  return result == ncclSuccess || result == ncclInProgress ||
         FAIL("NCCL: %s. %s", ncclGetErrorString(result), ncclGetLastError(NULL));
}

static nbk_exec exec_on(const nccl_team *self, void *stream) {
  nbk_exec exec = nbk_exec_on(stream);
  exec.workspace = self->workspace.view.data;
  exec.workspace_bytes = (uint64_t)nbk_view_bytes(&self->workspace.view);
  return exec;
}

static bool scatter(void *context, void *stream, const nbk_quantized *out, const nbk_quantized *in,
                    const nbk_split *split) {
  const nccl_team *self = context;
  const nbk_exec exec = exec_on(self, stream);
  return succeeded(nbk_comm_scatter(&exec, out, in, split, 0, self->comm, &self->options));
}

static bool wait_for(void *context, void *stream) {
  nccl_team *self = context;
  self->queued = 0;
  return succeeded(nbk_comm_wait(self->comm, stream, &self->options));
}

// Counts rounds that were just queued, and waits once they are many.
static bool limit_queue(nccl_team *self, void *stream, int64_t rounds) {
  enum cudaStreamCaptureStatus capture;
  const cudaError_t error = cudaStreamIsCapturing(stream, &capture);
  if (error != cudaSuccess) return FAIL("cannot query the stream: %s", cudaGetErrorString(error));
  if (capture != cudaStreamCaptureStatusNone) return true;
  self->queued += rounds;
  return self->queued < MOST_QUEUED || wait_for(self, stream);
}

static bool broadcast(void *context, void *stream, void *data, int64_t bytes) {
  nccl_team *self = context;
  TRY(nccl_ok(ncclBroadcast(data, data, (size_t)bytes, ncclUint8, 0, self->comm, stream)));
  // Whatever goes on the stream after this follows the broadcast.
  TRY_NBK(nbk_comm_settle(self->comm, &self->options));
  return limit_queue(self, stream, 1);
}

static bool sum(void *context, void *stream, const nbk_view *out, const nbk_view *in,
                const nbk_view *residual) {
  nccl_team *self = context;
  const nbk_exec exec = exec_on(self, stream);
  nbk_comm_options options = self->options;
  options.flags |= NBK_COMM_UNCHECKED;
  TRY_NBK(nbk_comm_all_reduce(&exec, out, in, residual, self->comm, &options));
  // A round has a chunk for each rank, which is half the workspace.
  return limit_queue(self, stream, 1 + 2 * nbk_view_bytes(in) / (int64_t)exec.workspace_bytes);
}

static void abandon(void *context) {
  nccl_team *self = context;
  nbk_comm_abort(self->comm);
  self->comm = NULL;
}

static bool prepare(llama_team *team, nccl_team *self) {
  int gpu;
  uint64_t bytes;
  TRY(nccl_ok(ncclCommUserRank(self->comm, &team->rank)));
  TRY(nccl_ok(ncclCommCount(self->comm, &team->ranks)));
  TRY(nccl_ok(ncclCommCuDevice(self->comm, &gpu)));
  TRY_NBK(nbk_comm_workspace(&bytes, team->ranks, &self->options));
  return succeeded(nbk_tensor_create(&self->workspace, NBK_U8, nbk_cuda(gpu), 1,
                                     (int64_t[]){(int64_t)bytes}, NULL));
}

bool llama_nccl_open(llama_team *out, struct ncclComm *comm, int64_t timeout_ms) {
  nccl_team *self = calloc(1, sizeof *self);
  *out = (llama_team){self, 0, 0, scatter, broadcast, sum, wait_for, abandon};
  if (self)
    *self = (nccl_team){comm, .options = {sizeof self->options, 0, timeout_ms, CHUNK_BYTES}};
  if (self ? prepare(out, self) : FAIL("out of memory")) return true;
  nbk_comm_abort(comm);
  free(self);
  *out = (llama_team){0};
  return false;
}

bool llama_nccl_close(llama_team *team) {
  nccl_team *self = team->context;
  const bool ok = succeeded(nbk_comm_destroy(self->comm, &self->options));
  nbk_tensor_destroy(&self->workspace);
  free(self);
  *team = (llama_team){0};
  return ok;
}
