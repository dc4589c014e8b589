#include "bench/matmul/matrices.h"

#include <stdlib.h>

enum { CODES, SCALES, ZERO_POINTS, OFFSETS, PARTS };
enum { TENSOR_SCALE, GROUP_INDEX, TABLE, SHARED_PARTS };

// A part of one matrix, with no data. Its format is none if the scheme lacks it.
static nbk_view describe(const matrix_scheme *scheme, int part, int64_t rows, int64_t columns) {
  const nbk_dtype dtypes[] = {scheme->codes, scheme->scales, scheme->zero_points, scheme->offsets};
  nbk_view view = {.dtype = dtypes[part], .rank = 2, .shape = {rows, columns}};
  for (int i = 0; part != CODES && i < 2; ++i)
    view.shape[i] = scheme->group[i] ? nbk_div_ceil(view.shape[i], scheme->group[i]) : 1;
  return view;
}

int64_t matrix_bytes(const matrix_scheme *scheme, int64_t rows, int64_t columns) {
  int64_t bytes = 0;
  for (int part = 0; part < PARTS; ++part) {
    const nbk_view view = describe(scheme, part, rows, columns);
    bytes += nbk_view_bytes(&view);
  }
  return bytes;
}

static nbk_status fill_part(const matrix_scheme *scheme, int part, const nbk_view *view) {
  const nbk_fill_options seed = {.struct_size = sizeof seed, .seed = (uint64_t)part};
  const nbk_format format = nbk_format_of(view->dtype);
  if (part == ZERO_POINTS) return nbk_fill_integers(NULL, view, 6, 9, &seed);
  if (part == OFFSETS) return nbk_fill_uniform(NULL, view, -0.06, -0.02, &seed);
  if (part == SCALES) {
    const double least = scheme->tensor_scale ? 1 : 0x1p-9;
    return nbk_fill_uniform(NULL, view, least, 4 * least, &seed);
  }
  if (format.kind != NBK_KIND_FLOAT || format.bits < 8) return nbk_fill_bits(NULL, view, &seed);
  return nbk_fill_normal(NULL, view, 0, scheme->scales ? 64 : 0.02, &seed);
}

static nbk_tensor upload(const void *values, nbk_dtype dtype, int64_t count, nbk_device device) {
  nbk_view view;
  require(nbk_view_init(&view, values, dtype, nbk_cpu(), 1, &count, NULL));
  return copy_to(device, &view);
}

static nbk_tensor shuffled_groups(int64_t columns, int64_t group, nbk_device device) {
  int32_t *index = allocate((size_t)columns * sizeof *index);
  uint64_t state = 1;
  for (int64_t i = 0; i < columns; ++i) {
    state = state * 6364136223846793005U + 1442695040888963407U;
    const int64_t other = (int64_t)(state >> 33) % (i + 1);
    index[i] = index[other];
    index[other] = (int32_t)(i / group);
  }
  const nbk_tensor tensor = upload(index, NBK_I32, columns, device);
  free(index);
  return tensor;
}

static void create_shared(matrices *self) {
  const matrix_scheme *scheme = self->scheme;
  if (scheme->tensor_scale)
    self->shared[TENSOR_SCALE] = upload(&(float){0.003F}, NBK_F32, 1, self->device);
  if (scheme->act_order)
    self->shared[GROUP_INDEX] = shuffled_groups(self->columns, scheme->group[1], self->device);
  if (!scheme->nf4) return;
  // Rounded as nbk_matmul rounds them, so that the check needs no slack for it.
  float levels[16] = NBK_NF4_LEVELS;
  for (int i = 0; i < 16; ++i) levels[i] = round_to_bf16(levels[i]);
  self->shared[TABLE] = upload(levels, NBK_F32, 16, self->device);
}

static nbk_quantized assemble(int64_t group_rows, int64_t group_columns, const nbk_view *parts,
                              const nbk_tensor *shared) {
  return (nbk_quantized){.struct_size = sizeof(nbk_quantized),
                         .group = {group_rows, group_columns},
                         .codes = parts[CODES],
                         .scales = parts[SCALES],
                         .zero_points = parts[ZERO_POINTS],
                         .offsets = parts[OFFSETS],
                         .tensor_scale = shared[TENSOR_SCALE].view,
                         .group_index = shared[GROUP_INDEX].view,
                         .table = shared[TABLE].view};
}

static nbk_quantized matrix_at(const matrices *self, int index) {
  nbk_view parts[PARTS] = {0};
  for (int part = 0; part < PARTS; ++part) {
    if (self->parts[part].view.dtype) parts[part] = view_at(&self->parts[part].view, 0, index);
  }
  return assemble(self->scheme->group[0], self->scheme->group[1], parts, self->shared);
}

nbk_quantized stacked_matrices(const matrices *self, int first, int count) {
  nbk_view parts[PARTS] = {0};
  for (int part = 0; part < PARTS; ++part) {
    if (self->parts[part].view.dtype)
      parts[part] = nbk_view_range(self->parts[part].view, 0, first, count);
  }
  nbk_quantized stacked =
      assemble(self->scheme->scales ? 1 : 0, self->scheme->group[0], parts, self->shared);
  stacked.group[2] = self->scheme->group[1];
  return stacked;
}

matrices create_matrices(const matrix_scheme *scheme, nbk_device device, int count, int64_t rows,
                         int64_t columns) {
  matrices self = {.scheme = scheme,
                   .device = device,
                   .count = count,
                   .rows = rows,
                   .columns = columns,
                   .weights = allocate((size_t)count * sizeof(nbk_weight))};
  for (int part = 0; part < PARTS; ++part) {
    const nbk_view one = describe(scheme, part, rows, columns);
    if (!one.dtype) continue;
    require(nbk_tensor_create(&self.parts[part], one.dtype, device, 3,
                              (int64_t[]){count, one.shape[0], one.shape[1]}, NULL));
    require(fill_part(scheme, part, &self.parts[part].view));
  }
  create_shared(&self);
  if (scheme->in_place) return self;
  const nbk_quantized first = matrix_at(&self, 0);
  uint64_t bytes;
  const nbk_weight_pack_options options = {sizeof options, scheme->pack_flags};
  require(nbk_weight_packed_size(&bytes, &first, device, &options));
  require(nbk_tensor_create(&self.buffers, NBK_U8, device, 2, (int64_t[]){count, (int64_t)bytes},
                            NULL));
  // The memory may still hold the same weights, packed by an earlier case.
  require(nbk_fill_constant(NULL, &self.buffers.view, 0xFF));
  return self;
}

void destroy_matrices(matrices *self) {
  for (int part = 0; part < PARTS; ++part) nbk_tensor_destroy(&self->parts[part]);
  for (int part = 0; part < SHARED_PARTS; ++part) nbk_tensor_destroy(&self->shared[part]);
  nbk_tensor_destroy(&self->buffers);
  free(self->weights);
}

void make_weight(const matrices *self, const nbk_exec *exec, int index) {
  const nbk_quantized matrix = matrix_at(self, index);
  nbk_weight *weight = &self->weights[index];
  if (!self->scheme->scales && self->scheme->in_place) {
    require(nbk_weight_init(weight, &matrix.codes));
  } else if (self->scheme->in_place) {
    require(nbk_weight_init_quantized(weight, &matrix));
  } else {
    const nbk_view buffer = view_at(&self->buffers.view, 0, index);
    const nbk_weight_pack_options options = {sizeof options, self->scheme->pack_flags};
    require(nbk_weight_pack(exec, weight, &buffer, &matrix, &options));
  }
}

int64_t sampled_row(const matrices *self, int sample, int samples) {
  if (sample == samples - 1) return self->rows - 1;
  return sample * ((self->rows / samples) | 1) % self->rows;
}

nbk_tensor dequantize_row(const matrices *self, int64_t row, nbk_dtype dtype) {
  const int64_t *group = self->scheme->group;
  nbk_tensor copies[PARTS] = {0};
  nbk_view parts[PARTS] = {0};
  for (int part = 0; part < PARTS; ++part) {
    if (!self->parts[part].view.dtype) continue;
    const int64_t index = part == CODES ? row : group[0] ? row / group[0] : 0;
    const nbk_view rows = view_at(&self->parts[part].view, 1, index);
    copies[part] = copy_to(nbk_cpu(), &rows);
    parts[part] = copies[part].view;
  }
  nbk_tensor shared[SHARED_PARTS] = {0};
  for (int part = 0; part < SHARED_PARTS; ++part) {
    if (self->shared[part].view.dtype) shared[part] = copy_to(nbk_cpu(), &self->shared[part].view);
  }
  const nbk_quantized rows = assemble(1, group[1], parts, shared);
  nbk_tensor values;
  require(nbk_tensor_create(&values, dtype, nbk_cpu(), 2, rows.codes.shape, NULL));
  require(self->scheme->scales ? nbk_dequantize(NULL, &values.view, &rows, NULL)
                               : nbk_cast(NULL, &values.view, &rows.codes, NULL));
  for (int part = 0; part < PARTS; ++part) nbk_tensor_destroy(&copies[part]);
  for (int part = 0; part < SHARED_PARTS; ++part) nbk_tensor_destroy(&shared[part]);
  return values;
}
