// A view of three axes, as one nbk_rows for each index of the first.
#ifndef CPP_KERNELS_RECURRENT_MATRICES_H
#define CPP_KERNELS_RECURRENT_MATRICES_H

#include "cpp/kernels/common/math/row_floats.h"

typedef struct nbk_matrices {
  nbk_rows rows;  // The first matrix. Its has_packets holds for all of them.
  int64_t matrix_bytes;
} nbk_matrices;

// The step of an axis of a view with elements. One that is never followed may be anything.
static inline int64_t nbk_axis_bytes(const nbk_view *view, int32_t axis) {
  return view->shape[axis] > 1 ? view->strides[axis] * (nbk_dtype_bits(view->dtype) / 8) : 0;
}

// Takes three axes of a checked view, in any order. NULL gives no data.
static inline nbk_matrices nbk_matrices_of(const nbk_view *view, int32_t matrix_axis,
                                           int32_t row_axis, int32_t column_axis) {
  nbk_matrices matrices = {nbk_rows_of(view), 0};
  if (!matrices.rows.data) return matrices;
  const int64_t size = nbk_dtype_bits(view->dtype) / 8;
  nbk_rows *rows = &matrices.rows;
  matrices.matrix_bytes = nbk_axis_bytes(view, matrix_axis);
  rows->row_bytes = nbk_axis_bytes(view, row_axis);
  rows->column_bytes = view->shape[column_axis] > 1 ? nbk_axis_bytes(view, column_axis) : size;
  rows->has_packets = rows->column_bytes == size && (uintptr_t)rows->data % 16 == 0 &&
                      rows->row_bytes % 16 == 0 && matrices.matrix_bytes % 16 == 0;
  return matrices;
}

NBK_INLINE nbk_rows nbk_matrix_at(const nbk_matrices *matrices, int64_t index) {
  nbk_rows rows = matrices->rows;
  rows.data += index * matrices->matrix_bytes;
  return rows;
}

// Row `row` of every matrix, such as one head of all tokens.
NBK_INLINE nbk_rows nbk_rows_across(const nbk_matrices *matrices, int64_t row) {
  nbk_rows rows = matrices->rows;
  rows.data += row * rows.row_bytes;
  rows.row_bytes = matrices->matrix_bytes;
  return rows;
}

// `value` as it reads back from `dtype`.
NBK_INLINE float nbk_rounded_to(nbk_dtype dtype, float value) {
  return nbk_float_of_code(dtype, nbk_code_of_float(dtype, value, NBK_OVERFLOW_NONFINITE));
}

#endif  // CPP_KERNELS_RECURRENT_MATRICES_H
