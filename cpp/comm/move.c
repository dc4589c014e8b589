#include "cpp/comm/move.h"

#include <nibkern/kernels/convert/cast/cast.h>

#include "cpp/tensor/error.h"

bool nbk_is_packed_as(const nbk_view *view, nbk_dtype dtype) {
  return view->dtype == dtype && nbk_view_is_contiguous(view) &&
         view->offset * nbk_dtype_bits(dtype) % 8 == 0;
}

nbk_view nbk_bytes_of(const nbk_view *view) {
  uint8_t *first = (uint8_t *)view->data + view->offset * nbk_dtype_bits(view->dtype) / 8;
  return (nbk_view){first, 0, NBK_U8, view->device, 1, {nbk_view_bytes(view)}, {1}};
}

static bool rows_start_bytes(const nbk_view *view) {
  const int32_t bits = nbk_dtype_bits(view->dtype);
  bool aligned = view->offset * bits % 8 == 0;
  for (int32_t axis = 0; axis < view->rank - 1; ++axis)
    aligned &= view->shape[axis] == 1 || view->strides[axis] * bits % 8 == 0;
  return aligned;
}

// Sees sub-byte rows as bytes, if they are contiguous and whole.
static bool find_byte_rows(const nbk_view *view, nbk_view *bytes) {
  const int32_t bits = nbk_dtype_bits(view->dtype);
  const int32_t last = view->rank - 1;
  if (view->strides[last] != 1 || view->shape[last] * bits % 8 != 0 || !rows_start_bytes(view))
    return false;
  *bytes = *view;
  bytes->dtype = NBK_U8;
  bytes->offset = view->offset * bits / 8;
  bytes->shape[last] = view->shape[last] * bits / 8;
  for (int32_t axis = 0; axis < last; ++axis)
    bytes->strides[axis] = view->shape[axis] == 1 ? 0 : view->strides[axis] * bits / 8;
  return true;
}

// Rows that may share bytes need a launch each. Mostly these are a few packed zero points.
static nbk_status move_slices(const nbk_exec *exec, const nbk_view *out, const nbk_view *in) {
  int32_t axis = 0;
  while (out->shape[axis] == 1) ++axis;
  for (int64_t i = 0; i < out->shape[axis]; ++i) {
    nbk_view to;
    nbk_view from;
    NBK_TRY(nbk_view_slice(&to, out, axis, i, 1, 1));
    NBK_TRY(nbk_view_slice(&from, in, axis, i, 1, 1));
    NBK_TRY(nbk_move(exec, &to, &from));
  }
  return NBK_OK;
}

nbk_status nbk_move(const nbk_exec *exec, const nbk_view *out, const nbk_view *in) {
  if (nbk_dtype_bits(out->dtype) >= 8) return nbk_cast(exec, out, in, NULL);
  // The cast's kernels for whole bytes run at the speed of a copy, and its sub-byte one does not.
  nbk_view to;
  nbk_view from;
  if (out->dtype == in->dtype && find_byte_rows(out, &to) && find_byte_rows(in, &from))
    return nbk_cast(exec, &to, &from, NULL);
  if (nbk_view_is_contiguous(out) || rows_start_bytes(out)) return nbk_cast(exec, out, in, NULL);
  return move_slices(exec, out, in);
}
