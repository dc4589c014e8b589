#include "cpp/kernels/common/host/operands.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

_Static_assert(NBK_MOST_OPERANDS <= 32, "in_place has a bit for each");

const nbk_view *nbk_if_present(const nbk_view *view) {
  return nbk_view_is_present(view) ? view : NULL;
}

static nbk_status check_holds(const char *op, const char *name, nbk_dtype dtype, nbk_holds holds) {
  bool fits = true;
  const char *wanted = NULL;
  switch (holds) {
    case NBK_HOLDS_ANY: break;
    case NBK_HOLDS_FLOATS:
      fits = dtype == NBK_F32 || dtype == NBK_F16 || dtype == NBK_BF16;
      wanted = "f32, f16 or bf16";
      break;
    case NBK_HOLDS_HALVES:
      fits = dtype == NBK_F16 || dtype == NBK_BF16;
      wanted = "f16 or bf16";
      break;
    case NBK_HOLDS_INDICES:
      fits = dtype == NBK_I32 || dtype == NBK_I64;
      wanted = "i32 or i64";
      break;
    case NBK_HOLDS_F32:
      fits = dtype == NBK_F32;
      wanted = "f32";
      break;
  }
  if (fits) return NBK_OK;
  return NBK_FAIL(NBK_UNSUPPORTED, op, "%s is %s, and must be %s", name, nbk_dtype_name(dtype),
                  wanted);
}

nbk_status nbk_add_operand(nbk_operands *operands, const nbk_view *view, nbk_role role) {
  const char *op = operands->op;
  if (operands->count == NBK_MOST_OPERANDS) {
    return NBK_FAIL(NBK_TOO_LARGE, op, "%s is one view too many; the limit is %d for a call",
                    role.name, NBK_MOST_OPERANDS);
  }
  const char *name = role.name;
  if (role.owner) {
    char *joined = operands->names[operands->count];
    snprintf(joined, sizeof *operands->names, "%s->%s", role.owner, role.name);
    name = joined;
  }
  if (!view) return NBK_FAIL(NBK_INVALID, op, "%s is NULL", name);
  NBK_TRY(nbk_check_view(op, name, view));
  NBK_TRY(check_holds(op, name, view->dtype, role.holds));
  if (role.rank >= 0 && view->rank != role.rank) {
    return NBK_FAIL(NBK_INVALID, op, "%s has shape %s, and must have rank %d", name,
                    nbk_list_text(view->shape, view->rank).text, role.rank);
  }
  for (int32_t axis = 0; axis < role.rank; ++axis) {
    if (role.shape[axis] < 0 || role.shape[axis] == view->shape[axis]) continue;
    return NBK_FAIL(NBK_INVALID, op, "%s has shape %s, and must have %" PRId64 " along axis %d",
                    name, nbk_list_text(view->shape, view->rank).text, role.shape[axis], axis);
  }
  operands->is_written[operands->count] = role.is_written;
  operands->list[operands->count++] = (nbk_operand){name, view};
  return NBK_OK;
}

nbk_status nbk_add_view(nbk_operands *operands, const char *name, const nbk_view *view,
                        bool is_written) {
  return nbk_add_operand(operands, view,
                         (nbk_role){.name = name, .rank = -1, .is_written = is_written});
}

static int index_of(const nbk_operands *operands, const char *name) {
  for (int i = 0; i < operands->count; ++i) {
    if (strcmp(operands->list[i].name, name) == 0) return i;
  }
  return -1;
}

void nbk_allow_in_place(nbk_operands *operands, const char *out, const char *in) {
  const int to = index_of(operands, out);
  const int from = index_of(operands, in);
  if (to < 0 || from < 0 || nbk_view_count(operands->list[to].view) == 0) return;
  if (nbk_views_coincide(operands->list[to].view, operands->list[from].view))
    operands->in_place[to] |= 1U << from;
}

// The bits that a view may touch, modulo some period.
typedef struct arc {
  int64_t start;
  int64_t length;
} arc;

static arc arc_of(const nbk_view *view, int64_t period) {
  const int64_t bits = nbk_dtype_bits(view->dtype);
  int64_t lowest = view->offset * bits;
  int64_t length = bits;
  for (int32_t axis = 0; axis < view->rank; ++axis) {
    if (view->shape[axis] == 1 || view->strides[axis] * bits % period == 0) continue;
    const int64_t reach = (view->shape[axis] - 1) * view->strides[axis] * bits;
    if (reach < 0) lowest += reach;
    length += imaxabs(reach);
  }
  const int64_t base = (int64_t)((uintptr_t)view->data * 8 % (uint64_t)period);
  return (arc){(base + lowest % period + period) % period, length};
}

// Whether one of a's strides is a period in which the two views keep to separate stretches.
static bool interleaves(const nbk_view *a, const nbk_view *b) {
  for (int32_t axis = 0; axis < a->rank; ++axis) {
    if (a->shape[axis] == 1 || a->strides[axis] == 0) continue;
    const int64_t period = imaxabs(a->strides[axis]) * nbk_dtype_bits(a->dtype);
    if (period > INT64_MAX / 4) continue;
    const arc first = arc_of(a, period);
    const arc second = arc_of(b, period);
    const int64_t gap = (second.start - first.start + period) % period;
    if (first.length <= gap && second.length <= period - gap) return true;
  }
  return false;
}

// Whether both are [tokens, heads, size] with one step between tokens, and only the same tokens
// meet.
static bool meet_token_by_token(const nbk_view *a, const nbk_view *b) {
  if (a->rank != 3 || b->rank != 3 || a->dtype != b->dtype || a->shape[0] != b->shape[0] ||
      a->shape[0] < 2 || a->strides[0] != b->strides[0])
    return false;
  const nbk_view first[] = {nbk_view_range(*a, 0, 0, 1), nbk_view_range(*b, 0, 0, 1)};
  const nbk_view rest[] = {nbk_view_range(*a, 0, 1, a->shape[0] - 1),
                           nbk_view_range(*b, 0, 1, b->shape[0] - 1)};
  return !nbk_views_meet(&first[0], &rest[1]) && !nbk_views_meet(&first[1], &rest[0]);
}

bool nbk_may_share_elements(const nbk_view *a, const nbk_view *b) {
  if (!nbk_views_meet(a, b) || interleaves(a, b) || interleaves(b, a)) return false;
  if (!meet_token_by_token(a, b)) return true;
  // A gate interleaves with q head by head, in rows of any length.
  const nbk_view first[] = {nbk_view_range(*a, 0, 0, 1), nbk_view_range(*b, 0, 0, 1)};
  return nbk_may_share_elements(&first[0], &first[1]);
}

nbk_status nbk_check_overlaps(const nbk_operands *operands) {
  const char *op = operands->op;
  for (int i = 0; i < operands->count; ++i) {
    if (!operands->is_written[i]) continue;
    const nbk_operand out = operands->list[i];
    NBK_TRY(nbk_check_writable(op, out.name, out.view));
    for (int j = 0; j < operands->count; ++j) {
      const nbk_operand other = operands->list[j];
      if (j == i || operands->in_place[i] >> j & 1) continue;
      if (operands->needs_disjoint_ranges ? nbk_views_meet(out.view, other.view)
                                          : nbk_may_share_elements(out.view, other.view))
        return NBK_FAIL(NBK_INVALID, op, "%s and %s overlap", out.name, other.name);
    }
  }
  return NBK_OK;
}

// `on_gpu` is one of the operands on a GPU, or NULL.
static nbk_status check_devices(const nbk_operands *operands, const nbk_operand **on_gpu) {
  const char *op = operands->op;
  const nbk_operand *gpu = NULL;
  const nbk_operand *cpu = NULL;
  for (int i = 0; i < operands->count; ++i) {
    const nbk_operand *operand = &operands->list[i];
    const nbk_device device = operand->view->device;
    if (device.kind == NBK_DEVICE_CPU) cpu = operand;
    if (device.kind != NBK_DEVICE_CUDA) continue;
    if (gpu && gpu->view->device.index != device.index) {
      return NBK_FAIL(NBK_INVALID, op, "%s is on CUDA device %d and %s on device %d; use nbk_copy",
                      gpu->name, gpu->view->device.index, operand->name, device.index);
    }
    gpu = operand;
  }
  if (gpu && cpu) {
    return NBK_FAIL(NBK_INVALID, op, "%s is on a GPU and %s in unpinned host memory; use nbk_copy",
                    gpu->name, cpu->name);
  }
  *on_gpu = gpu;
  return NBK_OK;
}

nbk_status nbk_validate_operands(const nbk_operands *operands, const nbk_exec *exec,
                                 nbk_launch_context *context) {
  const char *op = operands->op;
  nbk_exec known;
  NBK_TRY(nbk_read_exec(op, exec, &known));
  const nbk_operand *on_gpu;
  NBK_TRY(check_devices(operands, &on_gpu));
  if (!on_gpu) NBK_TRY(nbk_check_no_stream(op, known.stream));
  *context =
      (nbk_launch_context){.queue = {op, known.stream, on_gpu ? on_gpu->view->device.index : 0},
                           .on_gpu = on_gpu != NULL,
                           .overlap = known.flags & NBK_EXEC_OVERLAP,
                           .workspace = known.workspace,
                           .workspace_bytes = known.workspace ? known.workspace_bytes : 0,
                           .device_status = known.device_status};
  return nbk_check_overlaps(operands);
}

const nbk_operand *nbk_operand_in(const nbk_operands *operands, void *start, uint64_t bytes) {
  const nbk_view range = {
      .data = start, .dtype = NBK_U8, .rank = 1, .shape = {(int64_t)bytes}, .strides = {1}};
  for (int i = 0; i < operands->count; ++i) {
    if (nbk_views_meet(&range, operands->list[i].view)) return &operands->list[i];
  }
  return NULL;
}

nbk_status nbk_check_workspace(const nbk_operands *operands, const nbk_launch_context *context,
                               uint64_t bytes) {
  if (context->workspace_bytes < bytes) {
    return NBK_FAIL(NBK_INVALID, operands->op,
                    "exec->workspace has %" PRIu64 " bytes, and this call needs %" PRIu64,
                    context->workspace_bytes, bytes);
  }
  const nbk_operand *met = nbk_operand_in(operands, context->workspace, bytes);
  if (!met) return NBK_OK;
  return NBK_FAIL(NBK_INVALID, operands->op, "exec->workspace and %s overlap", met->name);
}

nbk_status nbk_read_flagged(const char *op, const char *name, const void *given, size_t first_size,
                            void *known, size_t known_size, uint32_t known_flags) {
  NBK_TRY(nbk_read_sized(op, name, given, first_size, known, known_size));
  const uint32_t flags = ((const uint32_t *)known)[1];
  if (!(flags & ~known_flags)) return NBK_OK;
  return NBK_FAIL(NBK_UNSUPPORTED, op, "%s->flags is 0x%x, which has unknown bits", name, flags);
}
