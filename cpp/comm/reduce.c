// The transport only moves bytes. Every addition is nbk_ordered_sum's, of all the ranks' values of
// an element at once, so neither the route nor the rank that adds them changes a bit.
#include "cpp/comm/reduce.h"

#include <inttypes.h>
#include <nibkern/kernels/convert/cast/cast.h>
#include <nibkern/kernels/layers/ordered_sum/ordered_sum.h>
#include <nibkern/types/arithmetic.h>
#include <stdio.h>

enum {
  // Up to this many bytes from the other ranks, a second exchange would cost more than it saves.
  MOST_GATHERED_BYTES = 1 << 20,
  PACKET_BYTES = 16,
  SLICE_UNIT = 8,  // Elements that fill packets in every format.
};

static const char op[] = NBK_REDUCE_OP;

static nbk_status add_tensor(nbk_operands *used, const char *name, const nbk_view *view,
                             nbk_device device, bool is_written) {
  NBK_TRY(nbk_add_operand(used, view,
                          (nbk_role){NULL, name, NBK_HOLDS_FLOATS, -1, .is_written = is_written}));
  const nbk_view *in = used->list[0].view;
  bool is_same_shape = view->rank == in->rank;
  for (int32_t axis = 0; is_same_shape && axis < in->rank; ++axis)
    is_same_shape = view->shape[axis] == in->shape[axis];
  if (!is_same_shape) {
    return NBK_FAIL(NBK_INVALID, op, "%s has shape %s, and in has %s", name,
                    nbk_list_text(view->shape, view->rank).text,
                    nbk_list_text(in->shape, in->rank).text);
  }
  if (nbk_view_count(view) == 0) return NBK_OK;
  if (view->device.kind != device.kind || view->device.index != device.index) {
    return NBK_FAIL(NBK_INVALID, op, "%s must be on the communicator's GPU, CUDA device %d", name,
                    device.index);
  }
  if (nbk_view_is_contiguous(view)) return NBK_OK;
  return NBK_FAIL(NBK_UNSUPPORTED, op, "%s has strides %s, and must be contiguous; use nbk_cast",
                  name, nbk_list_text(view->strides, view->rank).text);
}

nbk_status nbk_plan_reduce(const nbk_reduce_call *call, const nbk_exec *exec, const nbk_view *out,
                           const nbk_view *in, const nbk_view *residual, nbk_reduce_plan *plan) {
  nbk_operands used = {.op = op, .needs_disjoint_ranges = true};
  NBK_TRY(add_tensor(&used, "in", in, call->device, false));
  NBK_TRY(add_tensor(&used, "out", out, call->device, true));
  if (residual) NBK_TRY(add_tensor(&used, "residual", residual, call->device, false));
  nbk_allow_in_place(&used, "out", "in");
  nbk_allow_in_place(&used, "out", "residual");
  NBK_TRY(nbk_check_overlaps(&used));
  const nbk_launch_context context = {
      .workspace = exec->workspace, .workspace_bytes = exec->workspace ? exec->workspace_bytes : 0};
  NBK_TRY(nbk_check_workspace(&used, &context, nbk_slots_bytes(call->ranks, call->chunk_bytes)));
  // The slots are half of the workspace, which leaves room to align them.
  uint8_t *slots = (uint8_t *)exec->workspace + -(uintptr_t)exec->workspace % PACKET_BYTES;
  *plan = (nbk_reduce_plan){*call, out, in, residual, exec->stream, slots};
  return NBK_OK;
}

nbk_call_signature nbk_reduce_signature(nbk_status status, const nbk_reduce_plan *plan) {
  if (status != NBK_OK) return nbk_call_signature_of(status, NULL);
  nbk_call_signature signature = {NBK_OK};
  snprintf(signature.text, sizeof signature.text,
           "%s of %s from %s to %s, with %s residual, chunk_bytes %" PRId64, op,
           nbk_list_text(plan->in->shape, plan->in->rank).text, nbk_dtype_name(plan->in->dtype),
           nbk_dtype_name(plan->out->dtype),
           plan->residual ? nbk_dtype_name(plan->residual->dtype) : "no", plan->call.chunk_bytes);
  return signature;
}

static int64_t size_of(const nbk_view *view) { return nbk_dtype_bits(view->dtype) / 8; }

static uint8_t *address_of(const nbk_view *view, int64_t index) {
  return (uint8_t *)view->data + (view->offset + index) * size_of(view);
}

// Some elements of a contiguous view, as one row.
static nbk_view row_of(const nbk_view *view, int64_t first, int64_t count) {
  return (nbk_view){
      address_of(view, first), 0, view->dtype, view->device, 2, {1, count}, {count, 1}};
}

// Adds the ranks' `count` elements in the slots. It has no PDL, since it follows the transport.
static nbk_status sum_slots(const nbk_reduce_plan *plan, int64_t first, int64_t count) {
  const nbk_exec exec = nbk_exec_on(plan->stream);
  const nbk_view terms = {plan->slots,       0, plan->in->dtype,
                          plan->call.device, 3, {plan->call.ranks, 1, count},
                          {count, count, 1}};
  const nbk_view out = row_of(plan->out, first, count);
  const nbk_view residual = plan->residual ? row_of(plan->residual, first, count) : (nbk_view){0};
  const nbk_ordered_sum_options options = {sizeof options, .residual = nbk_if_present(&residual)};
  return nbk_ordered_sum(&exec, &out, &terms, &options);
}

// Every rank adds all `count` elements.
static nbk_status run_gathered(const nbk_reduce_plan *plan, const nbk_transport *transport,
                               int64_t first, int64_t count) {
  NBK_TRY(transport->all_gather(transport->context, plan->slots, address_of(plan->in, first),
                                count * size_of(plan->in)));
  return sum_slots(plan, first, count);
}

// Each rank adds a slice of `count` elements, and the rounded slices are gathered.
static nbk_status run_sliced(const nbk_reduce_plan *plan, const nbk_transport *transport,
                             int64_t first, int64_t count) {
  const int64_t own = first + plan->call.rank * count;
  NBK_TRY(transport->all_to_all(transport->context, plan->slots, address_of(plan->in, first),
                                count * size_of(plan->in)));
  NBK_TRY(sum_slots(plan, own, count));
  return transport->all_gather(transport->context, address_of(plan->out, first),
                               address_of(plan->out, own), count * size_of(plan->out));
}

// The caller's next op may use PDL, which must follow a kernel. This one changes nothing.
static nbk_status end_in_kernel(const nbk_reduce_plan *plan) {
  const nbk_exec exec = nbk_exec_on(plan->stream);
  const nbk_view element = row_of(plan->out, 0, 1);
  return nbk_cast(&exec, &element, &element, NULL);
}

nbk_status nbk_reduce(const nbk_reduce_plan *plan, const nbk_transport *transport) {
  const int64_t ranks = plan->call.ranks;
  const int64_t total = nbk_view_count(plan->in);
  const int64_t chunk = plan->call.chunk_bytes / nbk_max(size_of(plan->in), size_of(plan->out));
  const int64_t most_gathered =
      nbk_min(chunk, MOST_GATHERED_BYTES / size_of(plan->in) / nbk_max(ranks - 1, 1));
  for (int64_t done = 0; done < total;) {
    const int64_t left = total - done;
    // Slices are equal, as an all-gather needs. The few elements that they leave are gathered.
    const int64_t slice = nbk_min(chunk, left / ranks / SLICE_UNIT * SLICE_UNIT);
    if (ranks == 1 || slice == 0 || left <= most_gathered) {
      const int64_t count = nbk_min(left, chunk);
      NBK_TRY(run_gathered(plan, transport, done, count));
      done += count;
    } else {
      NBK_TRY(run_sliced(plan, transport, done, slice));
      done += ranks * slice;
      if (done == total) NBK_TRY(end_in_kernel(plan));
    }
  }
  return NBK_OK;
}
