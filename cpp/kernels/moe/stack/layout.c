#include "cpp/kernels/moe/stack/layout.h"

#include <nibkern/types/arithmetic.h>

nbk_gpu_stack nbk_lay_out_stack(const nbk_weight_desc *like, int32_t rows, bool is_gated) {
  const nbk_quantized *views = &like->views;
  nbk_gpu_stack stack = {
      .layout = like->layout,
      .rows = rows,
      .columns = (int32_t)views->codes.shape[1],
      .is_gated = is_gated,
      .has_tensor_scale = views->tensor_scale.dtype || views->group_index.dtype,
      .divides = views->flags & NBK_QUANTIZED_DIVIDES,
      .has_table = views->table.dtype,
      .is_signs = views->codes.dtype == NBK_U1 && !views->table.dtype && !views->zero_points.dtype};
  stack.layout.tiles = nbk_div_ceil(rows, is_gated ? NBK_HALF_TILE : NBK_TILE);
  // The experts already spread a token over the card.
  stack.layout.splits = 1;
  stack.layout.split_shift = 0;
  stack.header = nbk_find_sections(&stack.layout, stack.columns);
  stack.expert_bytes =
      nbk_round_up(stack.header.end + stack.header.packed_tiles, NBK_BUFFER_ALIGNMENT);
  return stack;
}
