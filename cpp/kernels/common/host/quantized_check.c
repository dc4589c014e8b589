// What a quantized view must be, whatever op takes it.
#include <inttypes.h>
#include <nibkern/types/arithmetic.h>
#include <string.h>

#include "cpp/kernels/common/math/quantized_values.h"

enum { FIRST_QUANTIZED_SIZE = 1192 };

static bool is_factor(nbk_dtype dtype) {
  return dtype == NBK_F32 || dtype == NBK_F16 || dtype == NBK_BF16 || dtype == NBK_F8_E4M3 ||
         dtype == NBK_F8_E8M0;
}

static nbk_status check_format(const char *op, const nbk_operand *part, bool fits,
                               const char *wanted) {
  if (fits) return NBK_OK;
  return NBK_FAIL(NBK_UNSUPPORTED, op, "%s is %s, and must be %s", part->name,
                  nbk_dtype_name(part->view->dtype), wanted);
}

static nbk_status check_formats(const char *op, const nbk_operand *parts) {
  static const char factor[] = "f32, f16, bf16, f8_e4m3 or f8_e8m0";
  const nbk_format codes = nbk_format_of(parts[NBK_PART_CODES].view->dtype);
  NBK_TRY(check_format(op, &parts[NBK_PART_CODES], codes.bits <= 8 && codes.dtype != NBK_F8_E8M0,
                       "a format of 8 bits or fewer other than f8_e8m0"));
  for (int i = NBK_PART_SCALES; i < NBK_PARTS; ++i) {
    if (!parts[i].view) continue;
    const nbk_format format = nbk_format_of(parts[i].view->dtype);
    if (i == NBK_PART_GROUP_INDEX) {
      NBK_TRY(check_format(op, &parts[i], format.dtype == NBK_I32, "i32"));
    } else if (i == NBK_PART_TABLE) {
      NBK_TRY(check_format(op, &parts[i], format.dtype == NBK_F32, "f32"));
      NBK_TRY(check_format(op, &parts[NBK_PART_CODES], codes.kind == NBK_KIND_UNSIGNED,
                           "unsigned to index a table"));
    } else if (i == NBK_PART_ZERO_POINTS && format.kind != NBK_KIND_FLOAT) {
      NBK_TRY(
          check_format(op, &parts[i], format.bits <= 16, "a float or an integer of up to 16 bits"));
    } else {
      NBK_TRY(check_format(op, &parts[i], is_factor(format.dtype), factor));
    }
  }
  return NBK_OK;
}

const nbk_view *nbk_view_of_part(const nbk_quantized *quantized, int part) {
  const nbk_view *const views[NBK_PARTS] = {NULL,
                                            &quantized->codes,
                                            &quantized->scales,
                                            &quantized->zero_points,
                                            &quantized->offsets,
                                            &quantized->tensor_scale,
                                            &quantized->group_index,
                                            &quantized->table};
  return views[part];
}

int64_t nbk_group_extent(const nbk_quantized *quantized, int32_t axis) {
  const int64_t whole = nbk_max(quantized->codes.shape[axis], 1);
  return quantized->group[axis] == 0 ? whole : nbk_min(quantized->group[axis], whole);
}

static nbk_status check_shape(const char *op, const nbk_operand *part, int32_t rank,
                              const int64_t *shape, const char *why) {
  const nbk_view *view = part->view;
  if (!view ||
      (view->rank == rank && memcmp(view->shape, shape, (size_t)rank * sizeof *shape) == 0))
    return NBK_OK;
  return NBK_FAIL(NBK_INVALID, op, "%s has shape %s, and must have %s, %s", part->name,
                  nbk_list_text(view->shape, view->rank).text, nbk_list_text(shape, rank).text,
                  why);
}

static nbk_status check_shapes(const char *op, const nbk_quantized *known,
                               const nbk_operand *parts) {
  const int32_t rank = known->codes.rank;
  int64_t groups[NBK_MAX_RANK];
  for (int32_t axis = 0; axis < NBK_MAX_RANK; ++axis) {
    if (known->group[axis] < 0 || (axis >= rank && known->group[axis] != 0)) {
      return NBK_FAIL(NBK_INVALID, op,
                      "group[%d] is %" PRId64
                      "; it must be 0 or more, and 0 past the rank of %s, %d",
                      axis, known->group[axis], parts[NBK_PART_CODES].name, rank);
    }
    if (axis >= rank) continue;
    // A whole axis is one group even when it is empty.
    groups[axis] =
        known->group[axis] == 0 ? 1 : nbk_div_ceil(known->codes.shape[axis], known->group[axis]);
  }
  if (parts[NBK_PART_GROUP_INDEX].view) {
    if (rank == 0)
      return NBK_FAIL(NBK_INVALID, op, "%s needs codes with an axis",
                      parts[NBK_PART_GROUP_INDEX].name);
    NBK_TRY(check_shape(op, &parts[NBK_PART_GROUP_INDEX], 1, &known->codes.shape[rank - 1],
                        "one for each column"));
    if (known->scales.rank == rank) groups[rank - 1] = known->scales.shape[rank - 1];
  }
  for (int i = NBK_PART_SCALES; i < NBK_STRIDED_PARTS; ++i) {
    NBK_TRY(check_shape(op, &parts[i], rank, groups, "one for each group"));
  }
  const nbk_operand *tensor_scale = &parts[NBK_PART_TENSOR_SCALE];
  if (tensor_scale->view && nbk_view_count(tensor_scale->view) != 1) {
    return NBK_FAIL(NBK_INVALID, op, "%s has %" PRId64 " elements, not 1", tensor_scale->name,
                    nbk_view_count(tensor_scale->view));
  }
  if (!tensor_scale->view && known->flags & NBK_QUANTIZED_DIVIDES) {
    return NBK_FAIL(NBK_INVALID, op, "NBK_QUANTIZED_DIVIDES is set, but there is no %s",
                    tensor_scale->name);
  }
  const int64_t levels = INT64_C(1) << nbk_dtype_bits(known->codes.dtype);
  return check_shape(op, &parts[NBK_PART_TABLE], 1, &levels, "one level for each code");
}

static bool is_half_alone(const nbk_quantized *known) {
  bool is_alone = true;
  for (int i = NBK_PART_SCALES; i < NBK_PARTS; ++i)
    is_alone &= !nbk_view_is_present(nbk_view_of_part(known, i));
  return is_alone && (known->codes.dtype == NBK_F16 || known->codes.dtype == NBK_BF16);
}

static nbk_status read_parts(const char *op, const char *name, const nbk_quantized *given,
                             bool allows_halves, nbk_quantized_parts *quantized) {
  if (!given) return NBK_FAIL(NBK_INVALID, op, "%s is NULL", name);
  nbk_quantized *known = &quantized->known;
  NBK_TRY(nbk_read_sized(op, name, given, FIRST_QUANTIZED_SIZE, known, sizeof *known));
  if (known->flags & ~(uint32_t)NBK_QUANTIZED_DIVIDES) {
    return NBK_FAIL(NBK_UNSUPPORTED, op, "%s->flags is 0x%x, which has unknown bits", name,
                    known->flags);
  }
  const bool is_output = strcmp(name, "out") == 0;
  const bool is_x = strcmp(name, "x") == 0;
#define PART(field)                                                                 \
  {                                                                                 \
    is_output ? "out->" #field : is_x ? "x->" #field : "in->" #field, &known->field \
  }
  const nbk_operand parts[NBK_PARTS] = {{is_output ? "in" : "out", NULL},
                                        PART(codes),
                                        PART(scales),
                                        PART(zero_points),
                                        PART(offsets),
                                        PART(tensor_scale),
                                        PART(group_index),
                                        PART(table)};
#undef PART
  memcpy(quantized->parts, parts, sizeof parts);
  const bool is_plain = allows_halves && is_half_alone(known);
  if (!is_plain && known->codes.dtype && !nbk_view_is_present(&known->scales)) {
    const bool is_f32_matrix = allows_halves && known->codes.dtype == NBK_F32;
    return NBK_FAIL(NBK_INVALID, op, "%s is absent, and quantized codes need it%s",
                    parts[NBK_PART_SCALES].name,
                    is_f32_matrix ? "; an f32 matrix is used in place, by nbk_weight_init" : "");
  }
  for (int i = NBK_PART_CODES; i < NBK_PARTS; ++i) {
    if (i > (is_plain ? NBK_PART_CODES : NBK_PART_SCALES) && !nbk_view_is_present(parts[i].view)) {
      quantized->parts[i].view = NULL;
    } else {
      NBK_TRY(nbk_check_description(op, parts[i].name, parts[i].view));
    }
  }
  if (!is_plain) NBK_TRY(check_formats(op, quantized->parts));
  return check_shapes(op, known, quantized->parts);
}

nbk_status nbk_read_quantized(const char *op, const char *name, const nbk_quantized *given,
                              nbk_quantized_parts *quantized) {
  return read_parts(op, name, given, false, quantized);
}

nbk_status nbk_read_packable(const char *op, const nbk_quantized *given,
                             nbk_quantized_parts *quantized) {
  return read_parts(op, "in", given, true, quantized);
}

// The CPU can look before it writes.
static nbk_status check_group_index(const char *op, const char *name,
                                    const nbk_quantized_layout *layout) {
  for (int64_t column = 0; column < layout->axes[0].extent; ++column) {
    const int64_t group = nbk_group_of_column(layout, column);
    if (group < 0 || group >= layout->axes[0].groups) {
      return NBK_FAIL(NBK_INVALID, op,
                      "%s[%" PRId64 "] is %" PRId64 ", and there are %" PRId64 " groups", name,
                      column, group, layout->axes[0].groups);
    }
  }
  return NBK_OK;
}

nbk_status nbk_plan_quantized(nbk_operands *operands, const nbk_exec *exec,
                              const nbk_quantized_parts *quantized, unsigned outputs,
                              nbk_quantized_layout *layout, nbk_launch_context *context) {
  const char *op = operands->op;
  const nbk_operand *parts = quantized->parts;
  const bool has_plain = parts[NBK_PART_PLAIN].name != NULL;
  for (int i = 0; i < NBK_PARTS; ++i) {
    if (parts[i].view || (i == NBK_PART_PLAIN && has_plain))
      NBK_TRY(nbk_add_view(operands, parts[i].name, parts[i].view, outputs >> i & 1));
  }
  if (has_plain) {
    const bool reads_plain = !(outputs >> NBK_PART_PLAIN & 1);
    NBK_TRY(nbk_check_same_shape(op, parts[reads_plain ? NBK_PART_CODES : NBK_PART_PLAIN].view,
                                 parts[reads_plain ? NBK_PART_PLAIN : NBK_PART_CODES].view));
  }
  operands->needs_disjoint_ranges = true;
  NBK_TRY(nbk_validate_operands(operands, exec, context));
  NBK_TRY(nbk_lay_out_quantized(quantized, context, layout));
  if (context->on_gpu || layout->rows == 0 || !parts[NBK_PART_GROUP_INDEX].view) return NBK_OK;
  return check_group_index(op, parts[NBK_PART_GROUP_INDEX].name, layout);
}
