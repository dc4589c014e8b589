#include "cpp/comm/schedule.h"

#include <nibkern/types/arithmetic.h>

#include "cpp/comm/move.h"

// A block's chunks each take `step` indices of `axis`, all of the later axes, and one index of the
// earlier ones. So each is a view, and consecutive in the block's row-major order.
typedef struct chunking {
  nbk_block block;
  nbk_view extents;  // Only the rank and the shape.
  int32_t axis;
  int64_t step;
  int64_t count;
} chunking;

// Whether an earlier rank has the same block.
static bool is_replica(const nbk_comm_plan *plan, nbk_round round, int32_t owner, nbk_block block) {
  if (owner == 0) return false;
  const nbk_block before = nbk_block_of(&plan->partition, round.part, round.section, owner - 1);
  return before.in_whole == block.in_whole && before.count == block.count;
}

static nbk_dtype wire_dtype(const nbk_comm_plan *plan, int part) {
  const nbk_dtype in = plan->in[part].view->dtype;
  const nbk_dtype out = plan->out[part].view->dtype;
  return nbk_dtype_bits(out) < nbk_dtype_bits(in) ? out : in;
}

static chunking chunking_of(const nbk_comm_plan *plan, nbk_round round, int32_t owner) {
  chunking self = {.block = nbk_block_of(&plan->partition, round.part, round.section, owner),
                   .extents = *plan->partition.whole.parts[round.part].view};
  int64_t *shape = self.extents.shape;
  if (self.block.axis >= 0) shape[self.block.axis] = self.block.count;
  if (nbk_view_count(&self.extents) == 0) return self;
  if (plan->call.direction != NBK_SCATTER && is_replica(plan, round, owner, self.block))
    return self;
  self.count = 1;
  if (self.extents.rank == 0) return self;
  self.step = plan->call.chunk_bytes * 8 / nbk_dtype_bits(wire_dtype(plan, round.part));
  for (self.axis = self.extents.rank - 1; self.axis > 0 && shape[self.axis] <= self.step;)
    self.step /= shape[self.axis--];
  // Multiples of 8 keep each chunk of a sub-byte format at the start of a byte.
  if (self.step > 8 && self.step < shape[self.axis]) self.step -= self.step % 8;
  self.count = nbk_div_ceil(shape[self.axis], self.step);
  for (int32_t axis = 0; axis < self.axis; ++axis) self.count *= shape[axis];
  return self;
}

bool nbk_next_round(const nbk_comm_plan *plan, nbk_round *round) {
  for (++round->chunk; round->chunk >= round->chunks;) {
    for (++round->section; round->section >= nbk_sections_of(&plan->partition, round->part);) {
      if (++round->part == NBK_PARTS) return false;
      round->section = 0;
    }
    round->chunk = round->chunks = 0;
    for (int32_t owner = 0; owner < plan->call.ranks; ++owner)
      round->chunks = nbk_max(round->chunks, chunking_of(plan, *round, owner).count);
  }
  return true;
}

// Sets the shape of `box` to a chunk's, and `first` to where in the block it starts.
static void find_chunk(const chunking *self, int64_t chunk, nbk_view *box, int64_t *first) {
  *box = self->extents;
  for (int32_t axis = nbk_min(self->axis, box->rank - 1); axis >= 0; --axis) {
    const int64_t step = axis == self->axis ? self->step : 1;
    const int64_t steps = nbk_div_ceil(box->shape[axis], step);
    first[axis] = chunk % steps * step;
    box->shape[axis] = nbk_min(step, box->shape[axis] - first[axis]);
    chunk /= steps;
  }
}

static nbk_view cut_out(nbk_view view, const nbk_view *box, const int64_t *first, nbk_block block,
                        bool is_whole) {
  const int64_t start = is_whole ? block.in_whole : block.in_shard;
  for (int32_t axis = 0; axis < view.rank; ++axis) {
    view.offset += (first[axis] + (axis == block.axis ? start : 0)) * view.strides[axis];
    view.shape[axis] = box->shape[axis];
  }
  return view;
}

static void choose_route(nbk_piece *piece, const nbk_comm_call *call, bool is_source,
                         bool is_target) {
  const nbk_view *wire = &piece->wire;
  const bool on_host = is_source && piece->in.device.kind != NBK_DEVICE_CUDA;
  const bool reads_in_place = is_source && !on_host && nbk_is_packed_as(&piece->in, wire->dtype);
  // NCCL would overwrite the neighbours in a partial last byte.
  const bool writes_in_place = is_target && nbk_is_packed_as(&piece->out, wire->dtype) &&
                               nbk_view_count(wire) * nbk_dtype_bits(wire->dtype) % 8 == 0;
  const bool leaves = call->ranks > 1 && piece->to != call->rank;
  piece->packs = on_host || (is_source && leaves && !reads_in_place);
  piece->receives = is_target && (!is_source || (reads_in_place && writes_in_place));
  piece->unpacks = is_target && (is_source ? on_host : !writes_in_place);
  piece->casts = is_target && !piece->receives && !piece->unpacks;
}

nbk_piece nbk_piece_of(const nbk_comm_plan *plan, nbk_round round, int32_t owner) {
  const nbk_comm_call *call = &plan->call;
  const bool scatters = call->direction == NBK_SCATTER;
  nbk_piece piece = {.from = scatters ? call->root : owner, .to = scatters ? owner : call->root};
  const chunking chunks = chunking_of(plan, round, owner);
  if (round.chunk >= chunks.count) return piece;
  nbk_view box;
  int64_t first[NBK_MAX_RANK] = {0};
  find_chunk(&chunks, round.chunk, &box, first);
  // It cannot fail: the shape is part of a checked one.
  (void)nbk_contiguous_layout("", &piece.wire, wire_dtype(plan, round.part), nbk_cuda(call->gpu),
                              box.rank, box.shape);
  piece.bytes = nbk_view_bytes(&piece.wire);
  const bool is_source = piece.from == call->rank;
  const bool is_target = piece.to == call->rank || piece.to == NBK_EVERY_RANK;
  if (is_source)
    piece.in = cut_out(*plan->in[round.part].view, &box, first, chunks.block, scatters);
  if (is_target)
    piece.out = cut_out(*plan->out[round.part].view, &box, first, chunks.block, !scatters);
  choose_route(&piece, call, is_source, is_target);
  return piece;
}

bool nbk_sends(const nbk_piece *piece, int32_t rank, int32_t peer) {
  if (piece->bytes == 0 || piece->from != rank) return false;
  return peer == rank ? piece->receives : piece->to == peer || piece->to == NBK_EVERY_RANK;
}
