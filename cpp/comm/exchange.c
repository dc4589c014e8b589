#include "cpp/comm/exchange.h"

#include <inttypes.h>
#include <nibkern/tensor/copy.h>
#include <stdlib.h>

#include "cpp/comm/move.h"
#include "cpp/comm/schedule.h"

// Bounds what NCCL must hold for one group.
enum { MOST_ROUNDS_IN_GROUP = 64 };

typedef struct exchange {
  const nbk_link *link;
  const nbk_exec *exec;
  const nbk_comm_plan *plan;
  const nbk_uploader *uploader;
  nbk_round round;
  int64_t half;  // Of the workspace, which this round uses.
} exchange;

nbk_status nbk_uploader_open(nbk_uploader *uploader, const nbk_link *link, int64_t chunk_bytes) {
  NBK_TRY(nbk_runtime_check_not_capturing(link->queue, "reading host memory blocks"));
  uploader->chunk = malloc((size_t)chunk_bytes);
  if (!uploader->chunk) {
    return NBK_FAIL(NBK_OUT_OF_MEMORY, link->queue.op,
                    "no host memory for options->chunk_bytes, %" PRId64, chunk_bytes);
  }
  return nbk_runtime_create_stream(link->queue, &uploader->stream);
}

void nbk_uploader_close(nbk_uploader *uploader) {
  if (uploader->stream) nbk_runtime_destroy_stream(uploader->stream);
  free(uploader->chunk);
}

// A piece, with its message at the owner's slot of the workspace if it goes through there.
static nbk_piece piece_of(const exchange *self, int32_t owner) {
  const nbk_comm_call *call = &self->plan->call;
  nbk_piece piece = nbk_piece_of(self->plan, self->round, owner);
  if (piece.packs || piece.unpacks) {
    const int64_t slot = self->half * call->ranks + owner;
    piece.wire.data = (uint8_t *)self->exec->workspace + slot * call->chunk_bytes;
  }
  return piece;
}

// The CPU packs and narrows, so that only the message crosses the bus.
static nbk_status upload(const exchange *self, const nbk_piece *piece) {
  nbk_view packed = piece->in;
  if (!nbk_is_packed_as(&packed, piece->wire.dtype)) {
    packed = piece->wire;
    packed.data = self->uploader->chunk;
    packed.device = nbk_cpu();
    NBK_TRY(nbk_move(NULL, &packed, &piece->in));
  }
  const nbk_exec exec = nbk_exec_on(self->uploader->stream);
  const nbk_view to = nbk_bytes_of(&piece->wire);
  const nbk_view from = nbk_bytes_of(&packed);
  NBK_TRY(nbk_copy(&exec, &to, &from));
  // Not nbk_synchronize, which would fail this rank alone for another op's fault.
  return nbk_runtime_synchronize((nbk_queue){self->link->queue.op, exec.stream, to.device.index});
}

static nbk_status pack(const exchange *self) {
  for (int32_t owner = 0; owner < self->link->ranks; ++owner) {
    const nbk_piece piece = piece_of(self, owner);
    if (!piece.packs) continue;
    const bool on_gpu = piece.in.device.kind == NBK_DEVICE_CUDA;
    NBK_TRY(on_gpu ? nbk_move(self->exec, &piece.wire, &piece.in) : upload(self, &piece));
  }
  return NBK_OK;
}

static nbk_status unpack(const exchange *self) {
  for (int32_t owner = 0; owner < self->link->ranks; ++owner) {
    const nbk_piece piece = piece_of(self, owner);
    if (piece.unpacks) NBK_TRY(nbk_move(self->exec, &piece.out, &piece.wire));
    if (piece.casts) NBK_TRY(nbk_move(self->exec, &piece.out, &piece.in));
  }
  return NBK_OK;
}

// Adds a round's messages to the open group.
static nbk_status post(const exchange *self) {
  const nbk_link *link = self->link;
  for (int32_t owner = 0; owner < link->ranks; ++owner) {
    const nbk_piece piece = piece_of(self, owner);
    for (int32_t peer = 0; peer < link->ranks; ++peer) {
      if (!nbk_sends(&piece, link->rank, peer)) continue;
      const void *from = nbk_bytes_of(piece.packs ? &piece.wire : &piece.in).data;
      NBK_TRY(nbk_nccl_status(link->queue.op, ncclSend(from, (size_t)piece.bytes, ncclUint8, peer,
                                                       link->comm, link->queue.stream)));
    }
    if (!piece.receives) continue;
    void *to = nbk_bytes_of(piece.unpacks ? &piece.wire : &piece.out).data;
    NBK_TRY(nbk_nccl_status(link->queue.op, ncclRecv(to, (size_t)piece.bytes, ncclUint8, piece.from,
                                                     link->comm, link->queue.stream)));
  }
  return NBK_OK;
}

// With nothing to do between rounds, many share a launch. Other ranks may group theirs differently:
// messages between two ranks keep their order, and with one root no waits can form a cycle.
static nbk_status run_merged(exchange *self) {
  for (bool more = nbk_next_round(self->plan, &self->round); more;) {
    NBK_TRY(nbk_nccl_status(self->link->queue.op, ncclGroupStart()));
    nbk_status status = NBK_OK;
    for (int i = 0; more && status == NBK_OK && i < MOST_ROUNDS_IN_GROUP; ++i) {
      status = post(self);
      more = nbk_next_round(self->plan, &self->round);
    }
    NBK_TRY(nbk_link_end_group(self->link, status));
  }
  return NBK_OK;
}

static nbk_status run_rounds(exchange *self) {
  // Uploads are not ordered by the caller's stream, whose earlier work may use the workspace.
  if (self->plan->reads_host) NBK_TRY(nbk_link_drain(self->link));
  while (nbk_next_round(self->plan, &self->round)) {
    NBK_TRY(pack(self));
    // The round before was sent during this one's uploads. Once it is done, its half is free.
    if (self->plan->reads_host) NBK_TRY(nbk_link_drain(self->link));
    NBK_TRY(nbk_nccl_status(self->link->queue.op, ncclGroupStart()));
    NBK_TRY(nbk_link_end_group(self->link, post(self)));
    NBK_TRY(unpack(self));
    if (self->plan->reads_host) self->half ^= 1;
  }
  return NBK_OK;
}

nbk_status nbk_exchange(const nbk_link *link, const nbk_exec *exec, const nbk_comm_plan *plan,
                        const nbk_uploader *uploader) {
  exchange self = {.link = link, .exec = exec, .plan = plan, .uploader = uploader};
  const bool merges = plan->is_all_nccl && plan->call.direction != NBK_ALL_GATHER;
  return merges ? run_merged(&self) : run_rounds(&self);
}
