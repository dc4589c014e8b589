#include "examples/llama/slice.h"

nbk_view llama_view_at(nbk_view view, int64_t index) {
  view.offset += index * view.strides[0];
  for (int32_t axis = 1; axis < view.rank; ++axis) {
    view.shape[axis - 1] = view.shape[axis];
    view.strides[axis - 1] = view.strides[axis];
  }
  --view.rank;
  return view;
}

nbk_quantized llama_matrix_at(nbk_quantized stacked, int64_t expert) {
  const int64_t group = stacked.group[0] > 0 ? expert / stacked.group[0] : 0;
  for (int i = 0; i < LLAMA_PARTS_WITH_AXES; ++i) {
    nbk_view *part = nbk_quantized_part(&stacked, i);
    if (nbk_view_is_present(part)) *part = llama_view_at(*part, i == 0 ? expert : group);
  }
  for (int axis = 0; axis < 3; ++axis) stacked.group[axis] = axis < 2 ? stacked.group[axis + 1] : 0;
  return stacked;
}
