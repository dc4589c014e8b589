// A view borrows a tensor in anyone's memory. This is the struct and its unchecked arithmetic;
// view.h adds the functions that validate their arguments.
#ifndef NIBKERN_TENSOR_VIEW_TYPES_H
#define NIBKERN_TENSOR_VIEW_TYPES_H

#include <nibkern/tensor/device_types.h>
#include <nibkern/types/format.h>

NBK_BEGIN_C

#define NBK_MAX_RANK 8

// The most elements a view may have. They lie less than this many after `data`, and at most half
// as many before it.
#define NBK_MAX_ELEMENTS (INT64_C(1) << 56)

// Element (i, j...) is number offset + i * strides[0] + j * strides[1]... counted from `data`.
// Sub-byte elements are packed low bits first, so an offset can start inside a byte. Strides may be
// zero or negative, `data` needs no alignment, and rank 0 is one element. This layout is frozen.
typedef struct nbk_view {
  void *data;  // May be NULL if there are no elements.
  int64_t offset;
  nbk_dtype dtype;
  nbk_device device;
  int32_t rank;
  int64_t shape[NBK_MAX_RANK];
  int64_t strides[NBK_MAX_RANK];
} nbk_view;

// False for a zeroed view, which is how a struct leaves out an optional one.
NBK_INLINE bool nbk_view_is_present(const nbk_view *view) {
  return view->dtype != NBK_DTYPE_NONE || view->data;
}

// nbk_view_slice with a step of 1 and no checks, for a range that is known to be inside the view.
NBK_INLINE nbk_view nbk_view_range(nbk_view view, int32_t axis, int64_t start, int64_t count) {
  view.offset += start * view.strides[axis];
  view.shape[axis] = count;
  return view;
}

// The rest take a valid view.
NBK_INLINE int64_t nbk_view_count(const nbk_view *view) {
  uint64_t count = 1;  // Unsigned, because the other extents of an empty view have no limit.
  for (int32_t axis = 0; axis < view->rank; ++axis) count *= (uint64_t)view->shape[axis];
  return (int64_t)count;
}

// The bytes that the elements fill when packed.
NBK_INLINE int64_t nbk_view_bytes(const nbk_view *view) {
  return (nbk_view_count(view) * nbk_dtype_bits(view->dtype) + 7) / 8;
}

NBK_INLINE bool nbk_view_is_contiguous(const nbk_view *view) {
  if (nbk_view_count(view) == 0) return true;
  int64_t expected = 1;
  for (int32_t axis = view->rank - 1; axis >= 0; --axis) {
    if (view->shape[axis] != 1 && view->strides[axis] != expected) return false;
    expected *= view->shape[axis];
  }
  return true;
}

NBK_END_C

#endif  // NIBKERN_TENSOR_VIEW_TYPES_H
