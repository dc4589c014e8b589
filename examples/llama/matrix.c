#include "examples/llama/matrix.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "examples/llama/error.h"

// A matrix on its way to the device. Each step replaces it, and frees the form before.
typedef struct draft {
  nbk_quantized views;
  llama_pool pool;
  llama_pool previous;
} draft;

static bool has_whole_row_groups(const nbk_quantized *matrix) {
  return matrix->group[0] > 0 && matrix->codes.shape[0] % matrix->group[0] == 0;
}

bool llama_can_join(const nbk_quantized *first, const nbk_quantized *next) {
  for (int i = 0; i < NBK_QUANTIZED_PARTS; ++i) {
    if (nbk_quantized_part(first, i)->dtype != nbk_quantized_part(next, i)->dtype) return false;
  }
  if (!nbk_view_is_present(&first->scales)) return true;
  return has_whole_row_groups(first) && has_whole_row_groups(next) &&
         memcmp(first->group, next->group, sizeof first->group) == 0 &&
         !nbk_view_is_present(&first->tensor_scale) && !nbk_view_is_present(&first->group_index) &&
         !nbk_view_is_present(&first->table);
}

static bool upload(const llama_placement *place, draft *self, const nbk_quantized *parts,
                   int count) {
  self->views = parts[0];
  for (int i = 0; i < NBK_QUANTIZED_PARTS; ++i) {
    nbk_view *out = nbk_quantized_part(&self->views, i);
    if (!nbk_view_is_present(out)) continue;
    for (int n = 1; n < count; ++n) out->shape[0] += nbk_quantized_part(&parts[n], i)->shape[0];
    TRY(llama_allocate_padded(&self->pool, out, place->device));
    int64_t row = 0;
    for (int n = 0; n < count; ++n) {
      const nbk_view *in = nbk_quantized_part(&parts[n], i);
      const nbk_view rows = count == 1 ? *out : nbk_view_range(*out, 0, row, in->shape[0]);
      TRY_NBK(nbk_copy(place->exec, &rows, in));
      row += in->shape[0];
    }
  }
  return true;
}

static nbk_quantized begin_step(draft *self) {
  llama_pool_move(&self->previous, &self->pool);
  return self->views;
}

static bool end_step(const llama_placement *place, draft *self) {
  TRY_NBK(nbk_synchronize(place->device, place->exec->stream));
  llama_pool_free(&self->previous);
  return true;
}

static bool cast(const llama_placement *place, draft *self) {
  const nbk_view in = begin_step(self).codes;
  TRY(llama_allocate(&self->pool, &self->views.codes, place->dtype, place->device, 2, in.shape));
  TRY_NBK(nbk_cast(place->exec, &self->views.codes, &in, NULL));
  return end_step(place, self);
}

// 4-bit codes get a 16-bit scale for each group, and 8-bit ones an f32 scale for each row.
static bool quantize(const llama_placement *place, draft *self, llama_scheme scheme) {
  const nbk_view in = begin_step(self).codes;
  const bool grouped = scheme.codes == NBK_I4;
  const bool has_zero_points = grouped && !scheme.symmetric;
  const int64_t groups[] = {in.shape[0],
                            grouped ? nbk_div_ceil(in.shape[1], scheme.group_size) : 1};
  nbk_quantized *out = &self->views;
  *out = (nbk_quantized){
      .struct_size = sizeof *out, .group = {1, grouped ? scheme.group_size : 0}, .codes = in};
  out->codes.dtype = has_zero_points ? NBK_U4 : scheme.codes;
  TRY(llama_allocate_padded(&self->pool, &out->codes, place->device));
  TRY(llama_allocate(&self->pool, &out->scales, grouped ? place->dtype : NBK_F32, place->device, 2,
                     groups));
  // Whole zero points are subtracted from the codes exactly, and need no more than a byte each.
  if (has_zero_points)
    TRY(llama_allocate(&self->pool, &out->zero_points, NBK_U8, place->device, 2, groups));
  const nbk_quantize_options options = {
      .struct_size = sizeof options,
      .rule = grouped && scheme.symmetric ? NBK_SCALE_FULL_RANGE : NBK_SCALE_DEFAULT};
  nbk_exec exec = *place->exec;
  nbk_view workspace;
  TRY_NBK(nbk_quantize_workspace(&exec.workspace_bytes, out, &options));
  TRY(ALLOCATE(&self->previous, &workspace, NBK_U8, place->device, (int64_t)exec.workspace_bytes));
  exec.workspace = workspace.data;
  TRY_NBK(nbk_quantize(&exec, out, &in, &options));
  // They are computed as bytes. The CPU reads them as nibbles too, but a GPU would widen them
  // again.
  if (has_zero_points && place->device.kind == NBK_DEVICE_CPU) {
    const nbk_view bytes = out->zero_points;
    out->zero_points.dtype = NBK_U4;
    TRY(llama_allocate_padded(&self->pool, &out->zero_points, place->device));
    TRY_NBK(nbk_cast(&exec, &out->zero_points, &bytes, NULL));
  }
  return end_step(place, self);
}

static bool pack(const llama_placement *place, draft *self, nbk_weight *out) {
  const nbk_quantized in = begin_step(self);
  uint64_t bytes;
  nbk_view buffer;
  TRY_NBK(nbk_weight_packed_size(&bytes, &in, place->device, NULL));
  TRY(ALLOCATE(&self->pool, &buffer, NBK_U8, place->device, (int64_t)bytes));
  return succeeded(nbk_weight_pack(place->exec, out, &buffer, &in, NULL));
}

static bool is_faster_packed(const nbk_quantized *matrix) {
  return !nbk_view_is_present(&matrix->scales) || nbk_view_is_present(&matrix->zero_points) ||
         nbk_view_is_present(&matrix->offsets) || (matrix->group[1] > 0 && matrix->group[1] < 128);
}

static bool make_weight(const llama_placement *place, draft *self, nbk_weight *out,
                        llama_scheme scheme) {
  const nbk_quantized *views = &self->views;
  if (scheme.codes != NBK_DTYPE_NONE) TRY(quantize(place, self, scheme));
  if (!nbk_view_is_present(&views->scales) && views->codes.dtype != place->dtype)
    TRY(cast(place, self));
  const nbk_status status =
      is_faster_packed(views) ? NBK_UNSUPPORTED : nbk_weight_init_quantized(out, views);
  return status == NBK_UNSUPPORTED ? pack(place, self, out) : succeeded(status);
}

// The first element of a vector that is NaN or has a magnitude over `limit`, or -1.
static bool find_excess(const llama_placement *place, llama_pool *scratch, int64_t *index,
                        const nbk_view *vector, float limit) {
  nbk_view wide, host;
  TRY(llama_allocate(scratch, &wide, NBK_F32, place->device, 1, vector->shape));
  TRY(llama_allocate(scratch, &host, NBK_F32, nbk_cpu(), 1, vector->shape));
  TRY_NBK(nbk_cast(place->exec, &wide, vector, NULL));
  TRY_NBK(nbk_copy(place->exec, &host, &wide));
  TRY_NBK(nbk_synchronize(place->device, place->exec->stream));
  const float *values = host.data;
  *index = 0;
  while (*index < host.shape[0] && fabsf(values[*index]) <= limit) ++*index;
  if (*index == host.shape[0]) *index = -1;
  return true;
}

// A product with a constant vector is not finite in the rows that hold a NaN or an infinity, and
// reads the weight at the speed of memory. In bf16 the constant also overflows the rows that are
// large enough to give an infinite logit, which argmax would take for a forced token.
static bool check_values(const llama_placement *place, draft *self, const nbk_weight *weight) {
  llama_pool *scratch = &self->previous;
  const bool is_f16 = place->dtype == NBK_F16;
  nbk_weight plain = *weight;
  nbk_view values, x, sums;
  int64_t row;
  // Scales and nbk_embed saturate, so a quantized weight would hide an overflow.
  if (nbk_view_is_present(&self->views.scales)) {
    const nbk_dequantize_options options = {sizeof options, .overflow = NBK_OVERFLOW_NONFINITE};
    TRY(ALLOCATE(scratch, &values, place->dtype, place->device, weight->rows, weight->columns));
    TRY_NBK(nbk_weight_dequantize(place->exec, &values, weight, &options));
    TRY_NBK(nbk_weight_init(&plain, &values));
  }
  TRY(ALLOCATE(scratch, &x, place->dtype, place->device, weight->columns));
  TRY(ALLOCATE(scratch, &sums, NBK_F32, place->device, weight->rows));
  TRY_NBK(nbk_fill_constant(place->exec, &x, is_f16 ? 1 : 0x1p88));
  TRY_NBK(nbk_matmul(place->exec, &sums, &x, &plain, NULL));
  TRY(find_excess(place, scratch, &row, &sums, FLT_MAX));
  return row < 0 || FAIL("row %lld holds a NaN, an infinity or a value %s", (long long)row,
                         is_f16 ? "past f16's 65504, for which there is --activations bf16"
                                : "of about 2^40 or more");
}

// After a failure too, the pool takes the memory, since queued work may still be using it.
static bool finish(const llama_placement *place, draft *self, bool ok) {
  ok = ok && end_step(place, self);
  llama_pool_move(place->pool, &self->pool);
  llama_pool_move(place->pool, &self->previous);
  return ok;
}

bool llama_place_matrix(const llama_placement *place, nbk_weight *out, const nbk_quantized *parts,
                        int count, llama_scheme scheme) {
  draft self = {0};
  const bool ok = upload(place, &self, parts, count) && make_weight(place, &self, out, scheme) &&
                  check_values(place, &self, out);
  return finish(place, &self, ok);
}

bool llama_place_vector(const llama_placement *place, nbk_view *out, const nbk_quantized *parts,
                        int count, float limit) {
  draft self = {0};
  int64_t index;
  const bool ok = upload(place, &self, parts, count) &&
                  find_excess(place, &self.previous, &index, &self.views.codes, limit) &&
                  (index < 0 ||
                   FAIL("element %lld is NaN, or over %.3g in magnitude", (long long)index, limit));
  *out = self.views.codes;
  return finish(place, &self, ok);
}

bool llama_quantize_matrix(const llama_placement *place, nbk_quantized *matrix,
                           llama_scheme scheme) {
  draft self = {0};
  const bool ok = upload(place, &self, matrix, 1) && quantize(place, &self, scheme);
  *matrix = self.views;
  return finish(place, &self, ok);
}
