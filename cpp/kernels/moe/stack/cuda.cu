// Packs an expert with the matmul's kernels, a half at a time.
#include "cpp/kernels/matmul/pack/plan.h"
#include "cpp/kernels/moe/stack/plan.h"

namespace nbk::moe {
namespace {

nbk_half_rows rows_of_half(const nbk_stack_plan &plan, int32_t half) {
  const int32_t rows = plan.stack.rows;
  switch (plan.part) {
    case NBK_STACK_WHOLE: return {half, half, 2, (rows + 1 - half) / 2};
    case NBK_STACK_JOINED: return {half, half * rows, 1, rows};
    case NBK_STACK_INTERLEAVED: return {half, half, 2, rows};
    default: return {half, 0, 1, rows};
  }
}

nbk_matrix matrix_of_half(const nbk_gpu_stack &stack, int32_t expert, int32_t half) {
  uint8_t *header = nbk_expert_header(&stack, expert, half);
  nbk_matrix matrix = {};
  matrix.packed_tiles = nbk_expert_tiles(&stack, expert);
  nbk_part *parts = matrix.quantized.parts;
  if (stack.has_tensor_scale)
    parts[NBK_PART_TENSOR_SCALE].data = header + stack.header.tensor_scale;
  if (stack.has_table) parts[NBK_PART_TABLE].data = header + stack.header.table;
  if (stack.layout.group_slots > 0) {
    matrix.column_of_slot = reinterpret_cast<int32_t *>(header + stack.header.column_of_slot);
    matrix.slot_of_column = reinterpret_cast<int32_t *>(header + stack.header.slot_of_column);
  }
  return matrix;
}

}  // namespace
}  // namespace nbk::moe

nbk_status nbk_stack_cuda(const nbk_stack_plan *plan, const nbk_launch_context *context) {
  using namespace nbk::moe;
  for (int32_t half = 0; half < 2; ++half) {
    if (plan->part == (half ? NBK_STACK_GATE : NBK_STACK_UP)) continue;
    const nbk_pack_plan own = {plan->in, matrix_of_half(plan->stack, plan->expert, half),
                               plan->stack.layout, rows_of_half(*plan, half)};
    NBK_TRY(nbk_pack_cuda(&own, context));
  }
  return NBK_OK;
}

nbk_status nbk_stack_cuda_load(nbk_queue queue) { return nbk_pack_cuda_load(queue); }
