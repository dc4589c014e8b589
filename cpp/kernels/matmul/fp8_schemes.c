#include "cpp/kernels/matmul/fp8_schemes.h"

#include <inttypes.h>
#include <nibkern/types/arithmetic.h>

// Scales apply to the sums of whole K tiles.
static nbk_status check_scheme(const char *op, const char *name, const nbk_quantized *given,
                               bool takes_tensor_scale) {
  static const char *const part_names[NBK_PARTS] = {[NBK_PART_ZERO_POINTS] = "zero points",
                                                    [NBK_PART_OFFSETS] = "offsets",
                                                    [NBK_PART_TENSOR_SCALE] = "a tensor scale",
                                                    [NBK_PART_GROUP_INDEX] = "a group index"};
  if (given->codes.dtype != NBK_F8_E4M3) {
    return NBK_FAIL(
        NBK_UNSUPPORTED, op,
        "%s is %s, and must be f8_e4m3; nbk_matmul takes any weight, with x in f16 or bf16", name,
        nbk_dtype_name(given->codes.dtype));
  }
  for (int i = NBK_PART_ZERO_POINTS; i <= NBK_PART_GROUP_INDEX; ++i) {
    if (!nbk_view_of_part(given, i)->dtype || (i == NBK_PART_TENSOR_SCALE && takes_tensor_scale))
      continue;
    return NBK_FAIL(NBK_UNSUPPORTED, op, "%s has %s, and may have only scales", name,
                    part_names[i]);
  }
  const int32_t last = given->codes.rank - 1;
  if (given->scales.shape[last] <= 1 || given->group[last] % NBK_TILE_K == 0) return NBK_OK;
  return NBK_FAIL(NBK_UNSUPPORTED, op,
                  "%s has a scale for each %" PRId64
                  " columns, which must be a multiple of 128, or all",
                  name, given->group[last]);
}

nbk_status nbk_add_fp8_x(nbk_operands *operands, const nbk_quantized_parts *x, int32_t *group) {
  const char *op = operands->op;
  const nbk_quantized *known = &x->known;
  const int32_t rank = known->codes.rank;
  if (rank != 1 && rank != 2) {
    return NBK_FAIL(NBK_INVALID, op, "x has shape %s, and must be [M, K] or [K]; reshape it",
                    nbk_list_text(known->codes.shape, rank).text);
  }
  NBK_TRY(check_scheme(op, "x", known, false));
  if (rank == 2 && known->scales.shape[0] > 1 && known->group[0] != 1) {
    return NBK_FAIL(NBK_UNSUPPORTED, op,
                    "x has a scale for each %" PRId64 " rows, which must be 1, or all",
                    known->group[0]);
  }
  // A longer row is refused for not matching the weight.
  *group = (int32_t)nbk_min(nbk_round_up(nbk_group_extent(known, rank - 1), NBK_TILE_K),
                            NBK_MOST_WEIGHT_EXTENT);
  NBK_TRY(nbk_add_view(operands, "x->codes", &known->codes, false));
  return nbk_add_operand(operands, &known->scales,
                         (nbk_role){"x", "scales", NBK_HOLDS_FLOATS, .rank = -1});
}

nbk_status nbk_check_fp8_weight(const char *op, const nbk_weight_desc *weight) {
  return check_scheme(op, "weight", &weight->views, true);
}
