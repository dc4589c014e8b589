#include "examples/llama/matrix.h"

#include <string.h>

#include "examples/llama/error.h"
#include "examples/llama/finite.h"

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
  return has_whole_row_groups(first) &&
         memcmp(first->group, next->group, sizeof first->group) == 0 &&
         !nbk_view_is_present(&first->tensor_scale) && !nbk_view_is_present(&first->group_index) &&
         !nbk_view_is_present(&first->table);
}

static bool free_previous(const llama_placement *place, draft *self) {
  TRY_NBK(nbk_synchronize(place->device, place->exec->stream));
  llama_pool_free(&self->previous);
  return true;
}

static bool upload(const llama_placement *place, draft *self, const nbk_quantized *parts, int count,
                   llama_scheme scheme) {
  TRY(llama_upload(place, &self->pool, &self->views, parts, count));
  if (!llama_needs_converting(place, &self->views, scheme)) return true;
  llama_pool_move(&self->previous, &self->pool);
  return llama_convert(place, &self->pool, &self->views, scheme) && free_previous(place, self);
}

static bool check_values(const llama_placement *place, draft *self) {
  llama_pool *scratch = &self->previous;
  nbk_view probes;
  TRY(ALLOCATE(scratch, &probes, NBK_F32, place->device, self->views.codes.shape[0]));
  return llama_probe_rows(place, scratch, &probes, &self->views) &&
         llama_check_probes(place, scratch, &probes, NULL) && free_previous(place, self);
}

static bool pack(const llama_placement *place, draft *self, nbk_weight *out) {
  uint64_t bytes;
  nbk_view buffer;
  llama_pool_move(&self->previous, &self->pool);
  TRY_NBK(nbk_weight_packed_size(&bytes, &self->views, place->device, NULL));
  TRY(ALLOCATE(&self->pool, &buffer, NBK_U8, place->device, (int64_t)bytes));
  return succeeded(nbk_weight_pack(place->exec, out, &buffer, &self->views, NULL));
}

static bool is_faster_packed(const nbk_quantized *matrix) {
  return !nbk_view_is_present(&matrix->scales) || nbk_view_is_present(&matrix->zero_points) ||
         nbk_view_is_present(&matrix->offsets) || (matrix->group[1] > 0 && matrix->group[1] < 128);
}

static bool make_weight(const llama_placement *place, draft *self, nbk_weight *out) {
  const nbk_quantized *views = &self->views;
  const nbk_status status =
      is_faster_packed(views) ? NBK_UNSUPPORTED : nbk_weight_init_quantized(out, views);
  return status == NBK_UNSUPPORTED ? pack(place, self, out) : succeeded(status);
}

// After a failure too, the pool takes the memory, since queued work may still be using it.
static bool finish(const llama_placement *place, draft *self, bool ok) {
  ok = ok && free_previous(place, self);
  llama_pool_move(place->pool, &self->pool);
  llama_pool_move(place->pool, &self->previous);
  return ok;
}

bool llama_place_matrix(const llama_placement *place, nbk_weight *out, const nbk_quantized *parts,
                        int count, llama_scheme scheme) {
  draft self = {0};
  const bool ok = upload(place, &self, parts, count, scheme) && check_values(place, &self) &&
                  make_weight(place, &self, out);
  return finish(place, &self, ok);
}

bool llama_place_vector(const llama_placement *place, nbk_view *out, const nbk_quantized *parts,
                        int count, float limit) {
  draft self = {0};
  const bool ok = llama_upload(place, &self.pool, &self.views, parts, count) &&
                  llama_check_magnitudes(place, &self.previous, &self.views.codes, limit);
  *out = self.views.codes;
  return finish(place, &self, ok);
}

static bool adjust(const llama_placement *place, draft *self, nbk_view *vector, float offset,
                   float factor) {
  const nbk_view stored = *vector;
  nbk_view host;
  TRY(ALLOCATE(&self->pool, vector, NBK_F32, place->device, stored.shape[0]));
  TRY(ALLOCATE(&self->previous, &host, NBK_F32, nbk_cpu(), stored.shape[0]));
  TRY_NBK(nbk_cast(place->exec, vector, &stored, NULL));
  TRY_NBK(nbk_copy(place->exec, &host, vector));
  TRY_NBK(nbk_synchronize(place->device, place->exec->stream));
  float *values = host.data;
  for (int64_t i = 0; i < host.shape[0]; ++i) values[i] = (values[i] + offset) * factor;
  return succeeded(nbk_copy(place->exec, vector, &host));
}

bool llama_adjust_vector(const llama_placement *place, nbk_view *vector, float offset,
                         float factor) {
  draft self = {0};
  return finish(place, &self, adjust(place, &self, vector, offset, factor));
}

static bool dequantize(const llama_placement *place, draft *self, nbk_view *out) {
  *out = self->views.codes;
  if (!nbk_view_is_present(&self->views.scales)) return true;
  llama_pool_move(&self->previous, &self->pool);
  TRY(llama_allocate(&self->pool, out, place->dtype, place->device, 2, self->views.codes.shape));
  return succeeded(nbk_dequantize(place->exec, out, &self->views, NULL));
}

bool llama_place_values(const llama_placement *place, nbk_view *out, const nbk_quantized *matrix) {
  draft self = {0};
  const bool ok = upload(place, &self, matrix, 1, (llama_scheme){0}) &&
                  check_values(place, &self) && dequantize(place, &self, out);
  return finish(place, &self, ok);
}

bool llama_quantize_matrix(const llama_placement *place, nbk_quantized *matrix,
                           llama_scheme scheme) {
  draft self = {0};
  const bool ok = upload(place, &self, matrix, 1, scheme);
  *matrix = self.views;
  return finish(place, &self, ok);
}
