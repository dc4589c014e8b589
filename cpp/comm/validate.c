#include "cpp/comm/validate.h"

#include <string.h>

#include "cpp/comm/schedule.h"

static nbk_status check_shard_part(const char *op, const nbk_operand *part, const nbk_view *wanted,
                                   bool converts) {
  const nbk_view *view = part->view;
  if (view->dtype != wanted->dtype && !converts) {
    return NBK_FAIL(NBK_INVALID, op, "%s is %s, and %s in the whole; only plain tensors convert",
                    part->name, nbk_dtype_name(view->dtype), nbk_dtype_name(wanted->dtype));
  }
  if (view->rank == wanted->rank &&
      memcmp(view->shape, wanted->shape, (size_t)view->rank * sizeof *view->shape) == 0)
    return NBK_OK;
  return NBK_FAIL(NBK_INVALID, op, "%s has shape %s, but this rank's shard has %s", part->name,
                  nbk_list_text(view->shape, view->rank).text,
                  nbk_list_text(wanted->shape, wanted->rank).text);
}

static nbk_status check_shard(const char *op, const nbk_comm_plan *plan) {
  const nbk_quantized *shard = &plan->shard.known;
  nbk_quantized wanted;
  NBK_TRY(nbk_describe_shard(op, &plan->partition, plan->call.rank, &wanted));
  const bool plain = !plan->in[NBK_PART_SCALES].view && !plan->out[NBK_PART_SCALES].view;
  for (int i = NBK_PART_CODES; i < NBK_PARTS; ++i) {
    if (!plan->in[i].view != !plan->out[i].view) {
      return NBK_FAIL(NBK_INVALID, op, "%s is given, but out and in must have the same parts",
                      plan->in[i].view ? plan->in[i].name : plan->out[i].name);
    }
    if (!plan->in[i].view) continue;
    NBK_TRY(check_shard_part(op, &plan->shard.parts[i], nbk_view_of_part(&wanted, i), plain));
  }
  bool same = shard->flags == wanted.flags;
  for (int32_t axis = 0; axis < shard->codes.rank; ++axis)
    same &= nbk_group_extent(shard, axis) == nbk_group_extent(&wanted, axis);
  if (!same) {
    return NBK_FAIL(NBK_INVALID, op, "the shard has flags 0x%x and groups %s, not 0x%x and %s",
                    shard->flags, nbk_list_text(shard->group, shard->codes.rank).text, wanted.flags,
                    nbk_list_text(wanted.group, shard->codes.rank).text);
  }
  return nbk_check_byte_cuts(op, &plan->partition, shard->codes.dtype);
}

static nbk_status add_part(nbk_operands *used, const nbk_operand *part, int32_t gpu, bool written) {
  const char *op = used->op;
  const nbk_view *view = part->view;
  NBK_TRY(nbk_add_view(used, part->name, view, written));
  if (nbk_view_count(view) == 0) return NBK_OK;
  if (view->device.kind == NBK_DEVICE_CUDA ? view->device.index != gpu : written) {
    return NBK_FAIL(NBK_INVALID, op, "%s must be on the communicator's GPU, CUDA device %d%s",
                    part->name, gpu, written ? "" : ", or in host memory");
  }
  const int32_t last = view->rank - 1;
  if (written && nbk_dtype_bits(view->dtype) < 8 && view->shape[last] > 1 &&
      view->strides[last] != 1) {
    return NBK_FAIL(NBK_UNSUPPORTED, op,
                    "%s is %s with strides %s; a sub-byte output must have contiguous rows",
                    part->name, nbk_dtype_name(view->dtype),
                    nbk_list_text(view->strides, view->rank).text);
  }
  return NBK_OK;
}

// Checks the parts whose memory this rank touches, and the workspace against them.
static nbk_status check_memory(const char *op, const nbk_exec *exec, nbk_comm_plan *plan) {
  const nbk_comm_call *call = &plan->call;
  const bool is_root = call->root == call->rank;
  nbk_operands used = {.op = op, .needs_disjoint_ranges = true};
  for (int i = NBK_PART_CODES; i < NBK_PARTS; ++i)
    if (plan->out[i].view && (is_root || call->direction != NBK_GATHER))
      NBK_TRY(add_part(&used, &plan->out[i], call->gpu, true));
  for (int i = NBK_PART_CODES; i < NBK_PARTS; ++i)
    if (plan->in[i].view && (is_root || call->direction != NBK_SCATTER))
      NBK_TRY(add_part(&used, &plan->in[i], call->gpu, false));
  NBK_TRY(nbk_check_overlaps(&used));

  for (nbk_round round = {0}; nbk_next_round(plan, &round);) {
    for (int32_t owner = 0; owner < call->ranks; ++owner) {
      const nbk_piece piece = nbk_piece_of(plan, round, owner);
      plan->reads_host |= piece.packs && piece.in.device.kind != NBK_DEVICE_CUDA;
      plan->stages |= piece.packs || piece.unpacks;
      plan->is_all_nccl &= !piece.packs && !piece.unpacks && !piece.casts;
    }
  }
  if (!plan->stages) return NBK_OK;
  const nbk_launch_context context = {
      .queue = {.op = op},
      .workspace = exec->workspace,
      .workspace_bytes = exec->workspace ? exec->workspace_bytes : 0};
  return nbk_check_workspace(&used, &context, nbk_slots_bytes(call->ranks, call->chunk_bytes));
}

nbk_status nbk_plan_transfer(const nbk_comm_call *call, const nbk_exec *exec,
                             const nbk_quantized *out, const nbk_quantized *in,
                             const nbk_split *split, nbk_comm_plan *plan) {
  const char *op = nbk_direction_op(call->direction);
  *plan = (nbk_comm_plan){.call = *call, .is_all_nccl = true};
  if (call->direction != NBK_ALL_GATHER)
    NBK_TRY(nbk_check_member(op, "root", call->root, call->ranks));
  if (call->direction == NBK_SCATTER) {
    NBK_TRY(nbk_read_partition(op, "in", in, split, call->ranks, &plan->partition));
    NBK_TRY(nbk_read_tensor(op, "out", out, &plan->shard));
    plan->in = plan->partition.whole.parts;
    plan->out = plan->shard.parts;
  } else {
    NBK_TRY(nbk_read_partition(op, "out", out, split, call->ranks, &plan->partition));
    NBK_TRY(nbk_read_tensor(op, "in", in, &plan->shard));
    plan->in = plan->shard.parts;
    plan->out = plan->partition.whole.parts;
  }
  NBK_TRY(check_shard(op, plan));
  return check_memory(op, exec, plan);
}
