#include "tests/kernels/common/weights.h"

#include <stdlib.h>

#include "tests/support/oracle.h"
#include "tests/support/random.h"

// Mostly among the codes, as in a checkpoint, and sometimes at an end of their own format.
static void fill_integer_zero_points(const nbk_view *view, nbk_dtype codes, uint64_t seed) {
  const nbk_limits own = nbk_limits_of(nbk_format_of(view->dtype));
  const nbk_limits usual = nbk_limits_of(nbk_format_of(codes));
  const int32_t ends[] = {(int32_t)fmax(own.lowest, -300), (int32_t)fmin(own.max, 300)};
  const int32_t low = (int32_t)fmax(usual.lowest, ends[0]);
  const int32_t high = (int32_t)fmin(usual.max + 1, ends[1]);
  for (int64_t row = 0; row < view->shape[0]; ++row) {
    for (int64_t group = 0; group < view->shape[1]; ++group) {
      const int32_t end = random_int(&seed, 0, 63);
      set_code_at(view, row, group, (uint64_t)(end < 2 ? ends[end] : random_int(&seed, low, high)));
    }
  }
}

// A shuffle of the places in all groups, of which the columns take the first.
static void fill_index(const test_weight *self) {
  const nbk_view *index = &self->parts[GROUP_INDEX].expected;
  const int32_t group = (int32_t)self->scheme->group[1];
  const int32_t places = (int32_t)self->source.scales.shape[1] * group;
  int32_t *groups = calloc((size_t)places + 1, sizeof *groups);
  REQUIRE(groups, "out of memory");
  uint64_t random = 1;
  for (int32_t i = 0; i < places; ++i) {
    const int32_t other = random_int(&random, 0, i);
    groups[i] = groups[other];
    groups[other] = i / group;
  }
  for (int64_t i = 0; i < index->shape[0]; ++i) set_code_at(index, 0, i, (uint64_t)groups[i]);
  free(groups);
}

static void fill_table(const nbk_view *table) {
  static const float nf4[] = NBK_NF4_LEVELS;
  fill_floats(table, 0, 1);
  for (int i = 0; table->shape[0] == COUNT_OF(nf4) && i < COUNT_OF(nf4); ++i)
    set_value_at(table, 0, i, nf4[i]);
}

static void fill_parts(const test_weight *self, uint64_t seed) {
  const weight_scheme *scheme = self->scheme;
  const test_tensor *parts = self->parts;
  const int size = 2 - ilogb((double)parts[CODES].view.shape[1] + 1) / 2;
  if (!scheme->codes) {
    fill_floats(&parts[CODES].expected, size, random_bits(&seed));
    return;
  }
  const int level = scheme->has_table ? 0 : ilogb(nbk_limits_of(nbk_format_of(scheme->codes)).max);
  const int scale = scheme->tensor_scale ? 3 : size - level;
  const int rest = size - level - scale;
  fill_codes(&parts[CODES].expected, random_bits(&seed));
  fill_floats(&parts[SCALES].expected, scale, random_bits(&seed));
  if (scheme->tensor_scale) {
    fill_floats(&parts[TENSOR_SCALE].expected, 2 + (scheme->divides ? -rest : rest),
                random_bits(&seed));
  }
  if (nbk_format_of(scheme->zero_points).kind == NBK_KIND_FLOAT) {
    fill_floats(&parts[ZERO_POINTS].expected, level + 1, random_bits(&seed));
  } else if (scheme->zero_points) {
    fill_integer_zero_points(&parts[ZERO_POINTS].expected, scheme->codes, random_bits(&seed));
  }
  if (scheme->offsets) fill_floats(&parts[OFFSETS].expected, size, random_bits(&seed));
  if (scheme->has_index) fill_index(self);
  if (scheme->has_table) fill_table(&parts[TABLE].expected);
}

static int64_t groups_along(int64_t extent, int64_t group) {
  return group ? nbk_div_ceil(extent, group) : 1;
}

void test_weight_init(test_weight *self, const weight_scheme *scheme, nbk_dtype x, int64_t rows,
                      int64_t columns, placement where, uint64_t seed) {
  const nbk_dtype codes = scheme->codes ? scheme->codes : scheme->is_f32 ? NBK_F32 : x;
  const test_layout per_group =
      place_matrix(where, groups_along(rows, scheme->group[0]),
                   groups_along(columns, scheme->group[1]) + scheme->spare_groups);
  *self = (test_weight){.scheme = scheme,
                        .where = where,
                        .source = {.struct_size = sizeof self->source,
                                   .flags = scheme->divides ? NBK_QUANTIZED_DIVIDES : 0,
                                   .group = {scheme->group[0], scheme->group[1]}}};
  nbk_quantized *source = &self->source;
  const struct {
    nbk_view *view;
    nbk_dtype dtype;
    test_layout layout;
  } parts[PARTS] = {
      {&source->codes, codes, place_matrix(where, rows, columns)},
      {&source->scales, scheme->scales, per_group},
      {&source->zero_points, scheme->zero_points, per_group},
      {&source->offsets, scheme->offsets, per_group},
      {&source->tensor_scale, scheme->tensor_scale, place_vector(where, 1)},
      {&source->group_index, scheme->has_index ? NBK_I32 : 0, place_vector(where, columns)},
      {&source->table, scheme->has_table ? NBK_F32 : 0,
       place_vector(where, INT64_C(1) << oracle_bits(codes))}};
  for (int i = 0; i < PARTS; ++i) {
    if (!parts[i].dtype) continue;
    self->parts[i] = test_tensor_create(parts[i].dtype, parts[i].layout);
    *parts[i].view = self->parts[i].view;
    surround(&self->parts[i], seed % 4 == 3);
  }
  fill_parts(self, seed);
}

nbk_status test_weight_make(test_weight *self, bool in_place, const nbk_exec *exec) {
  for (int i = 0; i < PARTS; ++i) {
    if (self->parts[i].view.dtype) test_tensor_upload(&self->parts[i]);
  }
  if (!self->scheme->codes && !self->scheme->is_packed)
    return nbk_weight_init(&self->weight, &self->source.codes);
  if (in_place) return nbk_weight_init_quantized(&self->weight, &self->source);
  const nbk_weight_pack_options options = {sizeof options, self->scheme->pack_flags};
  uint64_t bytes;
  REQUIRE_OK(nbk_weight_packed_size(&bytes, &self->source, test_device(), &options));
  test_tensor_destroy(&self->buffer);
  self->buffer = create_scratch(self->where, bytes);
  const nbk_status status =
      nbk_weight_pack(exec, &self->weight, &self->buffer.view, &self->source, &options);
  return status == NBK_OK ? nbk_synchronize(test_device(), exec ? exec->stream : NULL) : status;
}

void test_weight_destroy(test_weight *self) {
  for (int i = 0; i < PARTS; ++i) test_tensor_destroy(&self->parts[i]);
  test_tensor_destroy(&self->buffer);
}

int64_t group_of_row(const test_weight *self, int64_t row) {
  return self->scheme->group[0] ? row / self->scheme->group[0] : 0;
}

int64_t group_of_column(const test_weight *self, int64_t column) {
  if (self->scheme->has_index)
    return (int64_t)code_at(&self->parts[GROUP_INDEX].expected, 0, column);
  return self->scheme->group[1] ? column / self->scheme->group[1] : 0;
}

nbk_tensor move_buffer(test_tensor *buffer) {
  const nbk_view *old = &buffer->view;
  const int64_t lead = (int64_t)(((uintptr_t)old->data + (uintptr_t)old->offset) % 256);
  nbk_tensor copy;
  REQUIRE_OK(
      nbk_tensor_create(&copy, NBK_U8, old->device, 1, (int64_t[]){lead + old->shape[0]}, NULL));
  REQUIRE_OK(nbk_view_slice(&copy.view, &copy.view, 0, lead, old->shape[0], 1));
  REQUIRE_OK(nbk_copy(NULL, &copy.view, old));
  REQUIRE_OK(nbk_synchronize(old->device, NULL));
  uint64_t random = 1;
  test_tensor_scramble(buffer, &random);
  test_tensor_upload(buffer);
  return copy;
}
