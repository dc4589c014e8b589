#include "cpp/kernels/layers/fp8_rows.h"

#include <nibkern/types/arithmetic.h>
#include <string.h>

nbk_status nbk_check_shaped_like(const char *op, nbk_operand given, nbk_operand like) {
  const nbk_view *a = given.view;
  const nbk_view *b = like.view;
  if (a->rank == b->rank && memcmp(a->shape, b->shape, (size_t)a->rank * sizeof *a->shape) == 0)
    return NBK_OK;
  return NBK_FAIL(NBK_INVALID, op, "%s has shape %s and %s has %s; they must be equal", given.name,
                  nbk_list_text(a->shape, a->rank).text, like.name,
                  nbk_list_text(b->shape, b->rank).text);
}

static nbk_status check_scheme(const char *op, const nbk_quantized_parts *out) {
  const nbk_quantized *known = &out->known;
  if (known->codes.dtype != NBK_F8_E4M3 || known->scales.dtype != NBK_F32) {
    return NBK_FAIL(NBK_UNSUPPORTED, op,
                    "out has %s codes and %s scales, and must have f8_e4m3 and f32",
                    nbk_dtype_name(known->codes.dtype), nbk_dtype_name(known->scales.dtype));
  }
  for (int i = NBK_PART_ZERO_POINTS; i < NBK_PARTS; ++i) {
    if (!out->parts[i].view) continue;
    return NBK_FAIL(NBK_UNSUPPORTED, op, "there is an %s; out has only codes and scales",
                    out->parts[i].name);
  }
  const int32_t last = known->codes.rank - 1;
  bool fits = !nbk_has_fp8_groups(known) || known->group[last] == NBK_FP8_GROUP;
  for (int32_t axis = 0; axis < last; ++axis) fits &= nbk_group_extent(known, axis) == 1;
  if (fits) return NBK_OK;
  return NBK_FAIL(NBK_UNSUPPORTED, op,
                  "out->group is %s; a scale must cover one row, or 128 columns of one",
                  nbk_list_text(known->group, last + 1).text);
}

nbk_status nbk_add_fp8_output(nbk_operands *operands, const nbk_quantized *given,
                              const char *like_name, const nbk_view *like,
                              nbk_quantized_parts *out) {
  const char *op = operands->op;
  NBK_TRY(nbk_read_quantized(op, "out", given, out));
  NBK_TRY(nbk_check_shaped_like(op, out->parts[NBK_PART_CODES], (nbk_operand){like_name, like}));
  NBK_TRY(check_scheme(op, out));
  NBK_TRY(nbk_add_view(operands, "out->codes", &out->known.codes, true));
  return nbk_add_view(operands, "out->scales", &out->known.scales, true);
}

bool nbk_has_fp8_groups(const nbk_quantized *out) {
  return out->scales.shape[out->scales.rank - 1] > 1;
}

void nbk_write_fp8_row(const nbk_fp8_row *out, float (*value_at)(const void *state, int64_t column),
                       const void *state) {
  const int64_t group = out->has_groups ? NBK_FP8_GROUP : out->columns;
  for (int64_t first = 0; first < out->columns; first += group) {
    const int64_t end = nbk_min(first + group, out->columns);
    nbk_range range = {0, 0};
    for (int64_t column = first; column < end; ++column)
      range = nbk_include(range, nbk_rounded_to(out->rounding, value_at(state, column)));
    const float scale = nbk_fp8_scale(nbk_amax(range));
    nbk_set_float_in(&out->scales, out->row, first / group, scale, NBK_OVERFLOW_NONFINITE);
    for (int64_t column = first; column < end; ++column) {
      const float value = nbk_rounded_to(out->rounding, value_at(state, column));
      *nbk_address_in(&out->codes, out->row, column) =
          (uint8_t)nbk_encode(nbk_format_of(NBK_F8_E4M3), nbk_fp8_level(value, scale),
                              NBK_OVERFLOW_SATURATE, NBK_ROUND_NEAREST_EVEN);
    }
  }
}
