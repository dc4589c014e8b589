#include "examples/llama/finite.h"

#include <float.h>
#include <math.h>

#include "examples/llama/error.h"

// A product with a constant vector is not finite in the rows that hold a NaN or an infinity, and
// reads the weight at the speed of memory. In bf16 the constant also overflows the rows that are
// large enough to give an infinite logit, which argmax would take for a forced token.
bool llama_probe_rows(const llama_placement *place, llama_pool *scratch, const nbk_view *probes,
                      const nbk_quantized *matrix) {
  nbk_view values = matrix->codes;
  nbk_view x;
  nbk_weight plain;
  // Scales and nbk_embed saturate, so a quantized weight would hide an overflow.
  if (nbk_view_is_present(&matrix->scales)) {
    const nbk_dequantize_options options = {sizeof options, .overflow = NBK_OVERFLOW_NONFINITE};
    TRY(llama_allocate(scratch, &values, place->dtype, place->device, 2, matrix->codes.shape));
    TRY_NBK(nbk_dequantize(place->exec, &values, matrix, &options));
  }
  TRY_NBK(nbk_weight_init(&plain, &values));
  TRY(ALLOCATE(scratch, &x, place->dtype, place->device, plain.columns));
  TRY_NBK(nbk_fill_constant(place->exec, &x, place->dtype == NBK_F16 ? 1 : 0x1p88));
  return succeeded(nbk_matmul(place->exec, probes, &x, &plain, NULL));
}

// The first element, in row-major order, that is NaN or has a magnitude over `limit`, or -1.
static bool find_excess(const llama_placement *place, llama_pool *scratch, int64_t *index,
                        const nbk_view *view, float limit) {
  nbk_view wide, host;
  TRY(llama_allocate(scratch, &wide, NBK_F32, place->device, view->rank, view->shape));
  TRY(llama_allocate(scratch, &host, NBK_F32, nbk_cpu(), view->rank, view->shape));
  TRY_NBK(nbk_cast(place->exec, &wide, view, NULL));
  TRY_NBK(nbk_copy(place->exec, &host, &wide));
  TRY_NBK(nbk_synchronize(place->device, place->exec->stream));
  const float *values = host.data;
  const int64_t count = nbk_view_count(&host);
  *index = 0;
  while (*index < count && fabsf(values[*index]) <= limit) ++*index;
  if (*index == count) *index = -1;
  return true;
}

bool llama_check_probes(const llama_placement *place, llama_pool *scratch, const nbk_view *probes,
                        int64_t *matrix) {
  const int64_t rows = probes->shape[probes->rank - 1];
  int64_t index;
  TRY(find_excess(place, scratch, &index, probes, FLT_MAX));
  if (index < 0) return true;
  if (matrix) *matrix = index / rows;
  return FAIL("row %lld holds a NaN, an infinity or a value %s", (long long)(index % rows),
              place->dtype == NBK_F16 ? "past f16's 65504, for which there is --activations bf16"
                                      : "of about 2^40 or more");
}

bool llama_check_magnitudes(const llama_placement *place, llama_pool *scratch,
                            const nbk_view *values, float limit) {
  int64_t index;
  TRY(find_excess(place, scratch, &index, values, limit));
  return index < 0 ||
         FAIL("element %lld is NaN, or over %.3g in magnitude", (long long)index, limit);
}
