// Each row gets its own copy of its quant params, since a block of rows may span a gate and an up.
#include "cpp/kernels/moe/cpu/pack.h"

#include "cpp/kernels/matmul/pack/plan.h"

static nbk_view rows_of(const nbk_view *view, int64_t first, int64_t count, int64_t step) {
  nbk_view rows = *view;
  rows.offset += first * view->strides[0];
  rows.shape[0] = count;
  rows.strides[0] = count > 1 ? view->strides[0] * step : 0;
  return rows;
}

// Row i of `out` is row first + i * step of `in`.
static void copy_matrix(const nbk_quantized *out, const nbk_quantized *in, int64_t first,
                        int64_t step) {
  const int64_t rows = out->codes.shape[0];
  for (int i = NBK_PART_CODES; i < NBK_PARTS; ++i) {
    const nbk_view *to = nbk_view_of_part(out, i);
    const nbk_view *from = nbk_view_of_part(in, i);
    if (!to->dtype) continue;
    const int64_t group = i == NBK_PART_CODES ? 1 : nbk_group_extent(in, 0);
    if (i >= NBK_STRIDED_PARTS) {
      nbk_cpu_copy_codes(to, from);
    } else if (group == 1) {
      const nbk_view source = rows_of(from, first, rows, step);
      nbk_cpu_copy_codes(to, &source);
    } else {
      for (int64_t row = 0; row < rows; ++row) {
        const nbk_view target = rows_of(to, row, 1, 1);
        const nbk_view source = rows_of(from, (first + row * step) / group, 1, 1);
        nbk_cpu_copy_codes(&target, &source);
      }
    }
  }
}

void nbk_stack_cpu(const nbk_stack_desc *stack, int32_t expert, const nbk_quantized *in,
                   nbk_stack_part part) {
  for (int32_t matrix = 0; matrix < stack->matrices; ++matrix) {
    if (part == (matrix ? NBK_STACK_GATE : NBK_STACK_UP)) continue;
    const nbk_weight_desc out = nbk_cpu_matrix_of(stack, expert, matrix);
    if (part == NBK_STACK_INTERLEAVED) {
      copy_matrix(&out.views, in, matrix, 2);
    } else {
      copy_matrix(&out.views, in, part == NBK_STACK_JOINED ? matrix * nbk_stack_rows(stack) : 0, 1);
    }
  }
}
