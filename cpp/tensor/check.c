#include "cpp/tensor/check.h"

#include <inttypes.h>
#include <nibkern/types/arithmetic.h>
#include <stdio.h>

enum { FIRST_EXEC_SIZE = 40 };

nbk_list nbk_list_text(const int64_t *values, int32_t count) {
  nbk_list list = {"["};
  size_t used = 1;
  for (int32_t i = 0; i < count; ++i) {
    used += (size_t)snprintf(list.text + used, sizeof list.text - used, "%s%" PRId64, i ? ", " : "",
                             values[i]);
  }
  list.text[used] = ']';
  return list;
}

nbk_status nbk_check_device(const char *op, const char *name, nbk_device device) {
  const bool host = device.kind == NBK_DEVICE_CPU || device.kind == NBK_DEVICE_PINNED;
  if (!host && device.kind != NBK_DEVICE_CUDA) {
    return NBK_FAIL(NBK_INVALID, op, "%s has the unknown device kind %d", name, device.kind);
  }
  if (device.index < 0 || (host && device.index != 0)) {
    return NBK_FAIL(NBK_INVALID, op, "%s has device index %d, which must be %s", name, device.index,
                    host ? "0 for host memory" : "0 or more");
  }
  return NBK_OK;
}

nbk_status nbk_check_rank(const char *op, const char *name, int32_t rank) {
  if (rank >= 0 && rank <= NBK_MAX_RANK) return NBK_OK;
  return NBK_FAIL(rank < 0 ? NBK_INVALID : NBK_TOO_LARGE, op,
                  "%s has rank %d; the range is 0 to %d", name, rank, NBK_MAX_RANK);
}

nbk_status nbk_check_no_stream(const char *op, const void *stream) {
  if (!stream) return NBK_OK;
  return NBK_FAIL(NBK_INVALID, op,
                  "a stream was given, but nothing is on a GPU, and the CPU would not wait for it");
}

nbk_status nbk_check_description(const char *op, const char *name, const nbk_view *view) {
  if (nbk_dtype_bits(view->dtype) == 0) {
    return NBK_FAIL(NBK_INVALID, op, "%s has the unknown dtype %d", name, view->dtype);
  }
  NBK_TRY(nbk_check_device(op, name, view->device));
  NBK_TRY(nbk_check_rank(op, name, view->rank));
  int64_t count = 1;
  for (int32_t axis = 0; axis < view->rank; ++axis) {
    if (view->shape[axis] < 0) {
      return NBK_FAIL(NBK_INVALID, op, "%s has shape %s; an extent cannot be negative", name,
                      nbk_list_text(view->shape, view->rank).text);
    }
    // Saturating lets a later zero still empty the view.
    if (__builtin_mul_overflow(count, view->shape[axis], &count)) count = INT64_MAX;
  }
  if (count > NBK_MAX_ELEMENTS) {
    return NBK_FAIL(NBK_TOO_LARGE, op, "%s has shape %s; the limit is 2^56 elements", name,
                    nbk_list_text(view->shape, view->rank).text);
  }
  return NBK_OK;
}

// The lowest and highest position of a view that has elements; false if either is past the limit.
static bool find_ends(const nbk_view *view, int64_t *lowest, int64_t *highest) {
  *lowest = *highest = view->offset;
  for (int32_t axis = 0; axis < view->rank; ++axis) {
    int64_t *end = view->strides[axis] < 0 ? lowest : highest;
    int64_t reach;
    if (__builtin_mul_overflow(view->shape[axis] - 1, view->strides[axis], &reach) ||
        __builtin_add_overflow(*end, reach, end)) {
      return false;
    }
  }
  return *lowest >= -NBK_MAX_ELEMENTS / 2 && *highest < NBK_MAX_ELEMENTS;
}

nbk_status nbk_check_view(const char *op, const char *name, const nbk_view *view) {
  if (!view) return NBK_FAIL(NBK_INVALID, op, "%s is NULL", name);
  NBK_TRY(nbk_check_description(op, name, view));
  if (nbk_view_count(view) == 0) return NBK_OK;
  if (!view->data) return NBK_FAIL(NBK_INVALID, op, "%s has elements, but its data is NULL", name);
  int64_t lowest;
  int64_t highest;
  if (!find_ends(view, &lowest, &highest)) {
    return NBK_FAIL(NBK_TOO_LARGE, op,
                    "%s has offset %" PRId64
                    " and strides %s; elements must lie within 2^55 "
                    "before its data and 2^56 after",
                    name, view->offset, nbk_list_text(view->strides, view->rank).text);
  }
  return NBK_OK;
}

nbk_status nbk_check_same_shape(const char *op, const nbk_view *out, const nbk_view *in) {
  bool same = out->rank == in->rank;
  for (int32_t axis = 0; same && axis < in->rank; ++axis)
    same = out->shape[axis] == in->shape[axis];
  if (same) return NBK_OK;
  return NBK_FAIL(NBK_INVALID, op, "out has shape %s and in has %s; they must be equal",
                  nbk_list_text(out->shape, out->rank).text,
                  nbk_list_text(in->shape, in->rank).text);
}

// The stride's size, or 0 for an axis with one index, whose stride may be anything.
static int64_t step_of(const nbk_view *view, int32_t axis) {
  return view->shape[axis] == 1 ? 0 : imaxabs(view->strides[axis]);
}

nbk_status nbk_check_writable(const char *op, const char *name, const nbk_view *view) {
  if (nbk_view_count(view) == 0) return NBK_OK;
  for (int32_t axis = 0; axis < view->rank; ++axis) {
    int64_t inner_reach = 0;
    for (int32_t other = 0; other < view->rank; ++other) {
      if (other != axis && step_of(view, other) <= step_of(view, axis)) {
        inner_reach += step_of(view, other) * (view->shape[other] - 1);
      }
    }
    if (view->shape[axis] > 1 && step_of(view, axis) <= inner_reach) {
      return NBK_FAIL(NBK_INVALID, op,
                      "%s, of shape %s and strides %s, may overlap itself; each stride must step "
                      "past all that the smaller ones reach",
                      name, nbk_list_text(view->shape, view->rank).text,
                      nbk_list_text(view->strides, view->rank).text);
    }
  }
  return NBK_OK;
}

// The address of the byte that holds a bit, counted from the view's data.
static uintptr_t byte_of(const nbk_view *view, int64_t bit) {
  return (uintptr_t)view->data + (uintptr_t)nbk_div_floor(bit, 8);
}

static void find_bytes(const nbk_view *view, uintptr_t *first, uintptr_t *last) {
  const int32_t bits = nbk_dtype_bits(view->dtype);
  int64_t lowest;
  int64_t highest;
  find_ends(view, &lowest, &highest);
  *first = byte_of(view, lowest * bits);
  *last = byte_of(view, highest * bits + bits - 1);
}

// CUDA gives the host and every GPU one address space, so devices need no comparing.
bool nbk_views_meet(const nbk_view *a, const nbk_view *b) {
  if (nbk_view_count(a) == 0 || nbk_view_count(b) == 0) return false;
  uintptr_t first[2];
  uintptr_t last[2];
  find_bytes(a, &first[0], &last[0]);
  find_bytes(b, &first[1], &last[1]);
  return first[0] <= last[1] && first[1] <= last[0];
}

bool nbk_views_coincide(const nbk_view *a, const nbk_view *b) {
  const int32_t bits = nbk_dtype_bits(a->dtype);
  bool same = bits == nbk_dtype_bits(b->dtype) &&
              byte_of(a, a->offset * bits) == byte_of(b, b->offset * bits) &&
              (a->offset - b->offset) * bits % 8 == 0;
  for (int32_t axis = 0; same && axis < a->rank; ++axis) {
    same = a->shape[axis] == 1 || a->strides[axis] == b->strides[axis];
  }
  return same;
}

nbk_status nbk_contiguous_layout(const char *op, nbk_view *view, nbk_dtype dtype, nbk_device device,
                                 int32_t rank, const int64_t *shape) {
  NBK_TRY(nbk_check_rank(op, "the tensor", rank));
  if (rank > 0) NBK_REQUIRE_POINTER(op, shape);
  nbk_view layout = {.dtype = dtype, .device = device, .rank = rank};
  int64_t stride = 1;
  for (int32_t axis = rank - 1; axis >= 0; --axis) {
    layout.shape[axis] = shape[axis];
    layout.strides[axis] = stride;
    // Only an empty view passes the check below with such extents, and it follows no stride.
    if (__builtin_mul_overflow(stride, nbk_max(shape[axis], 1), &stride)) stride = 0;
  }
  NBK_TRY(nbk_check_description(op, "the tensor", &layout));
  *view = layout;
  return NBK_OK;
}

nbk_status nbk_read_exec(const char *op, const nbk_exec *given, nbk_exec *exec) {
  NBK_TRY(nbk_read_sized(op, "exec", given, FIRST_EXEC_SIZE, exec, sizeof *exec));
  if (exec->flags & ~(uint32_t)NBK_EXEC_OVERLAP) {
    return NBK_FAIL(NBK_UNSUPPORTED, op, "exec->flags is 0x%x, which has unknown bits",
                    exec->flags);
  }
  return NBK_OK;
}
