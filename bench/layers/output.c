#include "bench/layers/output.h"

enum { GROUP = 128 };

int64_t add_output(tensor_sets *self, output_format format, int64_t rows, int64_t columns) {
  add_to_sets(self, OUT, format == BF16 ? NBK_BF16 : NBK_F8_E4M3, rows, columns);
  if (format == BF16) return rows * columns * 2;
  const int64_t groups = format == FP8_BY_GROUP ? columns / GROUP : 1;
  add_to_sets(self, OUT_SCALES, NBK_F32, rows, groups);
  return rows * (columns + groups * 4);
}

nbk_quantized fp8_output(const tensor_sets *self, output_format format, int set) {
  return (nbk_quantized){sizeof(nbk_quantized), .group = {1, format == FP8_BY_GROUP ? GROUP : 0},
                         .codes = view_in_set(self, OUT, set),
                         .scales = view_in_set(self, OUT_SCALES, set)};
}

bool last_output_is(const tensor_sets *self, output_format format, const double *wanted) {
  nbk_tensor row = last_row(self, OUT);
  float *values = row.view.data;
  const int64_t columns = row.view.shape[0];
  if (format != BF16) {
    nbk_tensor scales = last_row(self, OUT_SCALES);
    for (int64_t i = 0; i < columns; ++i)
      values[i] *= ((const float *)scales.view.data)[format == FP8_BY_GROUP ? i / GROUP : 0];
    nbk_tensor_destroy(&scales);
  }
  // Of the row's norm: rounding changes no element by more.
  const bool is_close =
      relative_error(values, wanted, columns) <= (format == BF16 ? 0x1p-8 : 0x1p-4);
  nbk_tensor_destroy(&row);
  return is_close;
}
