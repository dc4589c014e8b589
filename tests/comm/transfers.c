#include "tests/comm/transfers.h"

#include <stdio.h>

#include "tests/support/oracle.h"
#include "tests/support/random.h"

enum { USUAL_CHUNK_BYTES = 4096 };

static nbk_view *part_of(const nbk_quantized *tensor, int part) {
  return (nbk_view *)nbk_view_of_part(tensor, part);
}

static nbk_quantized describe_whole(const transfer_case *which) {
  nbk_quantized whole = {.struct_size = sizeof whole};
  int64_t groups[3];
  for (int32_t axis = 0; axis < which->axes; ++axis) {
    whole.group[axis] = which->group[axis];
    groups[axis] = which->group[axis] ? nbk_div_ceil(which->shape[axis], which->group[axis]) : 1;
  }
  const int64_t levels = 1 << nbk_min(oracle_bits(which->dtypes[NBK_PART_CODES]), 8);
  for (int part = NBK_PART_CODES; part < NBK_PARTS; ++part) {
    if (!which->dtypes[part]) continue;
    nbk_view *view = part_of(&whole, part);
    *view = (nbk_view){.dtype = which->dtypes[part], .rank = part != NBK_PART_TENSOR_SCALE};
    if (part == NBK_PART_GROUP_INDEX) view->shape[0] = which->shape[which->axes - 1];
    if (part == NBK_PART_TABLE) view->shape[0] = levels;
    if (part >= NBK_STRIDED_PARTS) continue;
    view->rank = which->axes;
    for (int32_t axis = 0; axis < which->axes; ++axis)
      view->shape[axis] = part == NBK_PART_CODES ? which->shape[axis] : groups[axis];
  }
  return whole;
}

static test_layout lay_out(const nbk_view *view, storage how) {
  test_layout layout = contiguous(view->rank, view->shape);
  int64_t stride = 1;
  for (int32_t i = 0; how != PACKED && i < view->rank; ++i) {
    const int32_t axis = how == TRANSPOSED ? i : view->rank - 1 - i;
    layout.strides[axis] = stride;
    stride *= view->shape[axis] + 3;
    layout.offset = 1;
  }
  return layout;
}

static void allocate(nbk_quantized *tensor, test_tensor *parts, nbk_device device, storage how) {
  for (int part = NBK_PART_CODES; part < NBK_PARTS; ++part) {
    nbk_view *view = part_of(tensor, part);
    if (!view->dtype) continue;
    parts[part] = test_tensor_create_on(device, view->dtype, lay_out(view, how));
    *view = parts[part].view;
  }
}

void transfer_create(transfer *self, const transfer_case *which, nbk_comm_call call,
                     nbk_device device) {
  call.chunk_bytes = which->chunk_bytes ? which->chunk_bytes : USUAL_CHUNK_BYTES;
  if (call.direction == NBK_ALL_GATHER) call.root = NBK_EVERY_RANK;
  *self = (transfer){.which = which, .call = call, .split = which->split};
  snprintf(self->label, sizeof self->label, "%s, %s, root %d, rank %d of %d", which->name,
           nbk_direction_op(call.direction), call.root, call.rank, call.ranks);
  self->split.struct_size = sizeof self->split;
  if (which->has_sizes) {
    for (int32_t rank = 1; rank < call.ranks - 1; ++rank) self->sizes[rank] = 3;
    self->sizes[call.ranks - 1] =
        which->shape[which->split.axis] - 3 * (int64_t)nbk_max(call.ranks - 2, 0);
    self->split.sizes = self->sizes;
  }
  const nbk_quantized whole = describe_whole(which);
  nbk_quantized shard = {.struct_size = sizeof shard};
  REQUIRE_OK(nbk_shard_describe(&shard, self->ranges, &whole, &self->split, call.rank, call.ranks));
  self->in = call.direction == NBK_SCATTER ? whole : shard;
  self->out = call.direction == NBK_SCATTER ? shard : whole;
  if (which->dtypes[NBK_PART_PLAIN]) self->out.codes.dtype = which->dtypes[NBK_PART_PLAIN];

  const bool even = call.rank % 2 == 0;
  const nbk_device source = even && which->on_host ? (nbk_device){which->host, 0} : device;
  if (call.direction != NBK_SCATTER || call.rank == call.root) {
    allocate(&self->in, self->inputs, device.kind == NBK_DEVICE_CPU ? device : source,
             even ? which->in : PACKED);
  }
  if (call.direction != NBK_GATHER || call.rank == call.root)
    allocate(&self->out, self->outputs, device, even ? which->out : PACKED);
  const int64_t bytes = (int64_t)nbk_slots_bytes(call.ranks, call.chunk_bytes);
  self->workspace = test_tensor_create_on(device, NBK_U8, CONTIGUOUS(bytes));
  self->exec = nbk_exec_on(NULL);
  self->exec.workspace = self->workspace.view.data;
  self->exec.workspace_bytes = (uint64_t)bytes;
  transfer_fill(self, 0);
}

void transfer_destroy(transfer *self) {
  for (int part = 0; part < NBK_PARTS; ++part) {
    test_tensor_destroy(&self->inputs[part]);
    test_tensor_destroy(&self->outputs[part]);
  }
  test_tensor_destroy(&self->workspace);
}

// Where an element of this rank's shard is in the whole part, from the codes' ranges alone.
static int64_t index_in_whole(const transfer *self, int part, int64_t index) {
  const bool scatters = self->call.direction == NBK_SCATTER;
  const nbk_view *whole = part_of(scatters ? &self->in : &self->out, part);
  const nbk_view *shard = part_of(scatters ? &self->out : &self->in, part);
  const transfer_case *which = self->which;
  const bool reorders = which->dtypes[NBK_PART_GROUP_INDEX] && which->split.axis == which->axes - 1;
  int64_t step = part == NBK_PART_CODES || (part == NBK_PART_GROUP_INDEX && reorders);
  if (part > NBK_PART_CODES && part < NBK_STRIDED_PARTS && !reorders)
    step = which->group[which->split.axis];
  if (step == 0) return index;
  const int32_t axis = part == NBK_PART_GROUP_INDEX ? 0 : which->split.axis;
  int64_t inner = 1;
  for (int32_t i = axis + 1; i < shard->rank; ++i) inner *= shard->shape[i];
  const int64_t outer = index / inner / shard->shape[axis];
  int64_t along = index / inner % shard->shape[axis] * step;
  const nbk_shard_range *range = self->ranges;
  for (; along >= range->count; ++range) along -= range->count;
  return (outer * whole->shape[axis] + (range->start + along) / step) * inner + index % inner;
}

static void write_expected(const transfer *self, const test_tensor *tensor, int part, bool is_shard,
                           uint64_t seed) {
  const nbk_dtype from = self->which->dtypes[part];
  const nbk_dtype to = tensor->view.dtype;
  for (int64_t i = 0; i < nbk_view_count(&tensor->view); ++i) {
    uint64_t state = seed << 40 | (uint64_t)part << 32;
    state |= (uint64_t)(is_shard ? index_in_whole(self, part, i) : i);
    uint64_t code = random_bits(&state) >> (64 - oracle_bits(from));
    if (to != from)
      code =
          oracle_code(to, oracle_value(from, code), NBK_OVERFLOW_DEFAULT, NBK_ROUND_NEAREST_EVEN);
    test_set(&tensor->expected, i, code);
  }
}

void transfer_fill(transfer *self, uint64_t seed) {
  uint64_t noise = seed + (uint64_t)self->call.rank;
  for (int part = 0; part < NBK_PARTS; ++part) {
    test_tensor *in = &self->inputs[part];
    test_tensor *out = part == NBK_PART_PLAIN ? &self->workspace : &self->outputs[part];
    if (in->view.dtype) {
      test_tensor_scramble(in, &noise);
      write_expected(self, in, part, self->call.direction != NBK_SCATTER, seed);
      test_tensor_upload(in);
    }
    if (!out->view.dtype) continue;
    test_tensor_scramble(out, &noise);
    test_tensor_upload(out);
  }
}

void transfer_verify_untouched(transfer *self) {
  for (int part = 0; part < NBK_PARTS; ++part) {
    if (self->inputs[part].view.dtype) test_tensor_verify(&self->inputs[part], self->label);
    if (self->outputs[part].view.dtype) test_tensor_verify(&self->outputs[part], self->label);
  }
  test_tensor_verify_guards(&self->workspace, self->label);
}

void transfer_verify(transfer *self, uint64_t seed) {
  for (int part = 0; part < NBK_PARTS; ++part) {
    if (!self->outputs[part].view.dtype) continue;
    write_expected(self, &self->outputs[part], part, self->call.direction == NBK_SCATTER, seed);
  }
  transfer_verify_untouched(self);
}
