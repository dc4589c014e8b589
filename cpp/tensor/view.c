#include <inttypes.h>
#include <nibkern/tensor/view.h>

#include "cpp/tensor/check.h"

_Static_assert(sizeof(nbk_view) == 160, "the layout is frozen and has no padding");

nbk_status nbk_view_init(nbk_view *out, const void *data, nbk_dtype dtype, nbk_device device,
                         int32_t rank, const int64_t *shape, const int64_t *strides) {
  NBK_REQUIRE_POINTER(__func__, out);
  nbk_view view;
  NBK_TRY(nbk_contiguous_layout(__func__, &view, dtype, device, rank, shape));
  view.data = (void *)data;
  for (int32_t axis = 0; strides && axis < rank; ++axis) view.strides[axis] = strides[axis];
  NBK_TRY(nbk_check_view(__func__, "the view", &view));
  *out = view;
  return NBK_OK;
}

static bool slice_fits(int64_t extent, int64_t start, int64_t count, int64_t step) {
  if (count == 0) return start >= 0 && start <= extent;
  int64_t last;
  return count > 0 && start >= 0 && start < extent &&
         !__builtin_mul_overflow(count - 1, step, &last) &&
         !__builtin_add_overflow(last, start, &last) && last >= 0 && last < extent;
}

nbk_status nbk_view_slice(nbk_view *out, const nbk_view *in, int32_t axis, int64_t start,
                          int64_t count, int64_t step) {
  NBK_REQUIRE_POINTER(__func__, out);
  NBK_TRY(nbk_check_view(__func__, "in", in));
  if (axis < 0 || axis >= in->rank) {
    return NBK_FAIL(NBK_INVALID, __func__, "axis is %d, but in has rank %d", axis, in->rank);
  }
  if (step == 0) return NBK_FAIL(NBK_INVALID, __func__, "step is 0");
  if (!slice_fits(in->shape[axis], start, count, step)) {
    return NBK_FAIL(NBK_INVALID, __func__,
                    "%" PRId64 " indices from %" PRId64 " in steps of %" PRId64
                    " do not fit axis %d, which has %" PRId64,
                    count, start, step, axis, in->shape[axis]);
  }
  *out = *in;
  out->shape[axis] = count;
  // A stride that is never followed has no limit, so it must not be multiplied.
  if (nbk_view_count(out) == 0) return NBK_OK;
  out->offset += start * out->strides[axis];
  if (count > 1) out->strides[axis] *= step;
  return NBK_OK;
}

// Replaces the first -1 with the extent that makes the count right, if there is one.
static void infer_extent(int64_t *shape, int32_t rank, int64_t count) {
  int64_t *unknown = NULL;
  for (int32_t axis = 0; axis < rank; ++axis) {
    if (shape[axis] == -1 && !unknown) {
      unknown = &shape[axis];
    } else if (shape[axis] > 0 && count % shape[axis] == 0) {
      count /= shape[axis];
    } else {
      return;
    }
  }
  if (unknown) *unknown = count;
}

// From the last axis on, each new axis takes its extent out of a run of old axes that step evenly.
static bool find_strides(nbk_view *out, const nbk_view *in) {
  int32_t next = in->rank - 1;
  int64_t run = 1;
  int64_t stride = 1;
  for (int32_t axis = out->rank - 1; axis >= 0; --axis) {
    for (; run % out->shape[axis] != 0; --next) {
      if (in->shape[next] == 1) continue;
      if (run == 1) stride = in->strides[next];
      if (in->strides[next] != stride * run) return false;
      run *= in->shape[next];
    }
    out->strides[axis] = stride;
    stride *= out->shape[axis];
    run /= out->shape[axis];
  }
  return true;
}

nbk_status nbk_view_reshape(nbk_view *out, const nbk_view *in, int32_t rank, const int64_t *shape) {
  NBK_REQUIRE_POINTER(__func__, out);
  NBK_TRY(nbk_check_view(__func__, "in", in));
  NBK_TRY(nbk_check_rank(__func__, "the result", rank));
  if (rank > 0) NBK_REQUIRE_POINTER(__func__, shape);
  const int64_t count = nbk_view_count(in);
  nbk_view view = {.rank = rank};
  for (int32_t axis = 0; axis < rank; ++axis) view.shape[axis] = shape[axis];
  infer_extent(view.shape, rank, count);
  if (nbk_contiguous_layout(__func__, &view, in->dtype, in->device, rank, view.shape) != NBK_OK ||
      nbk_view_count(&view) != count) {
    return NBK_FAIL(NBK_INVALID, __func__, "shape %s does not hold the %" PRId64 " elements of in",
                    nbk_list_text(shape, rank).text, count);
  }
  view.data = in->data;
  view.offset = in->offset;
  if (count > 0 && !find_strides(&view, in)) {
    return NBK_FAIL(NBK_INVALID, __func__,
                    "in, of shape %s and strides %s, cannot be seen as %s without a copy",
                    nbk_list_text(in->shape, in->rank).text,
                    nbk_list_text(in->strides, in->rank).text, nbk_list_text(shape, rank).text);
  }
  *out = view;
  return NBK_OK;
}

nbk_status nbk_view_permute(nbk_view *out, const nbk_view *in, const int32_t *axes) {
  NBK_REQUIRE_POINTER(__func__, out);
  NBK_TRY(nbk_check_view(__func__, "in", in));
  if (in->rank > 0) NBK_REQUIRE_POINTER(__func__, axes);
  nbk_view view = *in;
  bool used[NBK_MAX_RANK] = {false};
  for (int32_t i = 0; i < in->rank; ++i) {
    const int32_t axis = axes[i];
    if (axis < 0 || axis >= in->rank || used[axis]) {
      return NBK_FAIL(NBK_INVALID, __func__, "axes[%d] is %d; axes must hold each of 0 to %d once",
                      i, axis, in->rank - 1);
    }
    used[axis] = true;
    view.shape[i] = in->shape[axis];
    view.strides[i] = in->strides[axis];
  }
  *out = view;
  return NBK_OK;
}
