#include "cpp/kernels/common/host/cache_layout.h"

#include <inttypes.h>
#include <nibkern/types/arithmetic.h>

#include "cpp/kernels/common/math/hadamard.h"

enum { FIRST_CACHE_SIZE = 496, GROUP_UNIT = 8, TAIL_START_UNIT = 64 };

static bool is_cache_format(nbk_dtype dtype) {
#define CASE(id) \
  if (dtype == (id)) return true;
  NBK_CACHE_FORMATS(CASE)
#undef CASE
  return false;
}

static nbk_status check_data(const char *op, const char *name, const nbk_view *data) {
  const nbk_dtype dtype = data->dtype;
  if (!is_cache_format(dtype)) {
    return NBK_FAIL(NBK_UNSUPPORTED, op,
                    "%s->data is %s, and must be f16, bf16, f8_e4m3, f8_e5m2, i8, i4 or u4", name,
                    nbk_dtype_name(dtype));
  }
  if (data->shape[1] == 0 || data->shape[2] == 0 || data->shape[3] == 0) {
    return NBK_FAIL(NBK_INVALID, op, "%s->data has shape %s; only the number of pages may be 0",
                    name, nbk_list_text(data->shape, 4).text);
  }
  nbk_view page = *data;
  page.shape[0] = 1;
  NBK_TRY(nbk_check_description(op, name, &page));
  nbk_strided heads = nbk_strided_of(data);
  if (data->shape[3] == 1 || data->shape[0] == 0) heads.part.step = 1;
  if (nbk_rows_align(&heads, 1) && data->shape[3] * nbk_dtype_bits(dtype) % 8 == 0) return NBK_OK;
  return NBK_FAIL(NBK_UNSUPPORTED, op,
                  "%s->data has shape %s, strides %s and offset %" PRId64
                  "; each head must be contiguous and fill whole bytes",
                  name, nbk_list_text(data->shape, 4).text, nbk_list_text(data->strides, 4).text,
                  data->offset);
}

static nbk_status check_scheme(const char *op, const char *name, const nbk_cache *cache) {
  const nbk_format codes = nbk_format_of(cache->data.dtype);
  const char *dtype = nbk_dtype_name(codes.dtype);
  const bool is_scaled = nbk_if_present(&cache->scales);
  const bool is_shifted = nbk_if_present(&cache->zero_points);
  const bool is_per_token = is_scaled && cache->scales.rank == 4;
  if (is_scaled != (codes.bits < 16)) {
    return NBK_FAIL(NBK_INVALID, op, "%s->data is %s, which %s scales", name, dtype,
                    is_scaled ? "takes no" : "needs");
  }
  if (cache->group < 0 || cache->group % GROUP_UNIT != 0 || (cache->group && !is_per_token)) {
    return NBK_FAIL(NBK_INVALID, op,
                    "%s->group is %" PRId64
                    "; it must be 0, or with per-token scales a multiple of 8",
                    name, cache->group);
  }
  if (!is_shifted) {
    if (codes.kind != NBK_KIND_UNSIGNED) return NBK_OK;
    return NBK_FAIL(NBK_INVALID, op, "%s->data is %s, which needs zero points", name, dtype);
  }
  if (!is_per_token || codes.kind == NBK_KIND_FLOAT) {
    return NBK_FAIL(NBK_UNSUPPORTED, op, "%s->zero_points need integer data and per-token scales",
                    name);
  }
  if (cache->zero_points.dtype != NBK_U8 || codes.kind == NBK_KIND_UNSIGNED) return NBK_OK;
  return NBK_FAIL(NBK_UNSUPPORTED, op, "%s->zero_points is u8, which cannot hold every %s code",
                  name, dtype);
}

static nbk_status read_scales(nbk_operands *operands, const char *name, const nbk_cache *cache,
                              bool is_written, nbk_cache_layout *layout) {
  const nbk_view *scales = &cache->scales;
  if (!layout->is_per_token) {
    NBK_TRY(nbk_add_operand(operands, scales,
                            (nbk_role){name, "scales", NBK_HOLDS_FLOATS, .rank = -1}));
    if (scales->rank > 1 || (nbk_view_count(scales) != 1 && scales->shape[0] != layout->heads)) {
      return NBK_FAIL(NBK_INVALID, operands->op,
                      "%s->scales has shape %s, and must have [], [1], [%" PRId64 "] or rank 4",
                      name, nbk_list_text(scales->shape, scales->rank).text, layout->heads);
    }
    layout->scales = nbk_strided_of(scales);
    layout->scales.steps[2] = layout->scales.part.step;
    layout->scales.part.step = 0;
    return NBK_OK;
  }
  nbk_role role = {name,
                   "scales",
                   NBK_HOLDS_FLOATS,
                   4,
                   {layout->pages, layout->page_size, layout->heads, layout->groups},
                   is_written};
  NBK_TRY(nbk_add_operand(operands, scales, role));
  layout->scales = nbk_strided_of(scales);
  const nbk_view *zero_points = nbk_if_present(&cache->zero_points);
  if (!zero_points) return NBK_OK;
  role.name = "zero_points";
  if (zero_points->dtype == NBK_I8 || zero_points->dtype == NBK_U8) role.holds = NBK_HOLDS_ANY;
  NBK_TRY(nbk_add_operand(operands, zero_points, role));
  layout->zero_points = nbk_strided_of(zero_points);
  return NBK_OK;
}

static nbk_status read_tail(nbk_operands *operands, const char *name, const nbk_cache *cache,
                            bool is_written, nbk_cache_layout *layout) {
  const char *op = operands->op;
  const nbk_view *tail = &cache->tail;
  if (cache->data.dtype != NBK_F8_E4M3 || layout->data_size % TAIL_START_UNIT != 0) {
    return NBK_FAIL(NBK_UNSUPPORTED, op,
                    "%s->data is %s with heads of %" PRId64
                    "; a tail needs f8_e4m3 and a multiple of 64",
                    name, nbk_dtype_name(cache->data.dtype), layout->data_size);
  }
  const nbk_role role = {
      name,      "tail", NBK_HOLDS_ANY, 4, {layout->pages, layout->page_size, layout->heads, -1},
      is_written};
  NBK_TRY(nbk_add_operand(operands, tail, role));
  if (tail->dtype != NBK_BF16) {
    return NBK_FAIL(NBK_UNSUPPORTED, op, "%s->tail is %s, and must be bf16", name,
                    nbk_dtype_name(tail->dtype));
  }
  const int64_t count = tail->shape[3];
  if (count == 0) {
    return NBK_FAIL(NBK_INVALID, op, "%s->tail has shape %s; only the number of pages may be 0",
                    name, nbk_list_text(tail->shape, 4).text);
  }
  nbk_view page = *tail;
  page.shape[0] = 1;
  NBK_TRY(nbk_check_description(op, name, &page));
  if (count > 1 && layout->pages > 0 && tail->strides[3] != 1) {
    return NBK_FAIL(NBK_UNSUPPORTED, op,
                    "%s->tail has strides %s; its last axis must be contiguous", name,
                    nbk_list_text(tail->strides, 4).text);
  }
  layout->tail = nbk_strided_of(tail);
  layout->head_size += count;
  return NBK_OK;
}

static nbk_status read_hadamard(const char *op, const char *name, nbk_cache_layout *layout) {
  if (!nbk_cache_is_quantized(layout)) {
    return NBK_FAIL(NBK_UNSUPPORTED, op,
                    "%s->data is %s; NBK_CACHE_HADAMARD needs a format of 8 bits or fewer", name,
                    nbk_dtype_name(layout->data.part.format.dtype));
  }
  if (nbk_cache_has_tail(layout))
    return NBK_FAIL(NBK_UNSUPPORTED, op, "%s has both a tail and NBK_CACHE_HADAMARD", name);
  if (layout->head_size % GROUP_UNIT != 0) {
    return NBK_FAIL(NBK_UNSUPPORTED, op,
                    "%s->data has heads of %" PRId64 "; NBK_CACHE_HADAMARD needs a multiple of 8",
                    name, layout->head_size);
  }
  layout->hadamard = nbk_hadamard_size(layout->head_size);
  return NBK_OK;
}

nbk_status nbk_read_cache(nbk_operands *operands, const char *name, const nbk_cache *given,
                          bool is_written, nbk_cache *known, nbk_cache_layout *layout) {
  const char *op = operands->op;
  if (!given) return NBK_FAIL(NBK_INVALID, op, "%s is NULL", name);
  NBK_TRY(nbk_read_flagged(op, name, given, FIRST_CACHE_SIZE, known, sizeof *known,
                           NBK_CACHE_HADAMARD));
  NBK_TRY(
      nbk_add_operand(operands, &known->data,
                      (nbk_role){name, "data", NBK_HOLDS_ANY, 4, {-1, -1, -1, -1}, is_written}));
  NBK_TRY(check_data(op, name, &known->data));
  NBK_TRY(check_scheme(op, name, known));
  const int64_t *shape = known->data.shape;
  const int64_t group = known->group ? nbk_min(known->group, shape[3]) : shape[3];
  *layout = (nbk_cache_layout){.data = nbk_strided_of(&known->data),
                               .pages = shape[0],
                               .page_size = shape[1],
                               .heads = shape[2],
                               .head_size = shape[3],
                               .data_size = shape[3],
                               .group = group,
                               .groups = nbk_div_ceil(shape[3], group)};
  if (nbk_if_present(&known->tail)) NBK_TRY(read_tail(operands, name, known, is_written, layout));
  if (known->flags & NBK_CACHE_HADAMARD) NBK_TRY(read_hadamard(op, name, layout));
  if (!nbk_cache_is_quantized(layout)) return NBK_OK;
  layout->is_per_token = known->scales.rank == 4;
  return read_scales(operands, name, known, is_written, layout);
}

nbk_status nbk_read_v_cache(nbk_operands *operands, const char *name, const nbk_cache *given,
                            bool is_written, nbk_cache *known, nbk_cache_layout *layout) {
  NBK_TRY(nbk_read_cache(operands, name, given, is_written, known, layout));
  if (!layout->hadamard && !nbk_cache_has_tail(layout)) return NBK_OK;
  return NBK_FAIL(NBK_UNSUPPORTED, operands->op, "%s has %s, which only a K cache may have", name,
                  layout->hadamard ? "NBK_CACHE_HADAMARD" : "a tail");
}
