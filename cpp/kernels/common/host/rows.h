// A view of one or two axes and whole-byte elements, reduced to what a kernel needs.
#ifndef CPP_KERNELS_COMMON_HOST_ROWS_H
#define CPP_KERNELS_COMMON_HOST_ROWS_H

#include <nibkern/tensor/view.h>
#include <stddef.h>

typedef struct nbk_rows {
  uint8_t *data;  // The first element. NULL if there is no view, or it is empty.
  int64_t row_bytes;
  int64_t column_bytes;
  nbk_dtype dtype;
  bool has_packets;  // Rows are contiguous, and start at multiples of 16 bytes.
} nbk_rows;

// A vector is one row. `view` is checked, or NULL.
static inline nbk_rows nbk_rows_of(const nbk_view *view) {
  nbk_rows rows = {NULL, 0, 0, view ? view->dtype : NBK_DTYPE_NONE, false};
  if (!view || nbk_view_count(view) == 0) return rows;
  const int64_t size = nbk_dtype_bits(view->dtype) / 8;
  const int32_t last = view->rank - 1;
  rows.data = (uint8_t *)view->data + view->offset * size;
  // A stride that is never followed may be anything.
  rows.row_bytes = last > 0 && view->shape[0] > 1 ? view->strides[0] * size : 0;
  rows.column_bytes = view->shape[last] > 1 ? view->strides[last] * size : size;
  rows.has_packets =
      rows.column_bytes == size && ((uintptr_t)rows.data | (uintptr_t)rows.row_bytes) % 16 == 0;
  return rows;
}

NBK_INLINE uint8_t *nbk_address_in(const nbk_rows *rows, int64_t row, int64_t column) {
  return rows->data + row * rows->row_bytes + column * rows->column_bytes;
}

#endif  // CPP_KERNELS_COMMON_HOST_ROWS_H
