#include "examples/llama/convert.h"

#include "examples/llama/error.h"

bool llama_upload(const llama_placement *place, llama_pool *pool, nbk_quantized *out,
                  const nbk_quantized *parts, int count) {
  *out = parts[0];
  for (int i = 0; i < NBK_QUANTIZED_PARTS; ++i) {
    nbk_view *view = nbk_quantized_part(out, i);
    if (!nbk_view_is_present(view)) continue;
    for (int n = 1; n < count; ++n) view->shape[0] += nbk_quantized_part(&parts[n], i)->shape[0];
    TRY(llama_allocate_padded(pool, view, place->device));
    int64_t row = 0;
    for (int n = 0; n < count; ++n) {
      const nbk_view *in = nbk_quantized_part(&parts[n], i);
      const nbk_view rows = count == 1 ? *view : nbk_view_range(*view, 0, row, in->shape[0]);
      TRY_NBK(nbk_copy(place->exec, &rows, in));
      row += in->shape[0];
    }
  }
  return true;
}

// 4-bit codes get a 16-bit scale for each group, and 8-bit ones an f32 scale for each row.
static bool quantize(const llama_placement *place, llama_pool *pool, nbk_quantized *out,
                     const nbk_view *in, llama_scheme scheme) {
  const bool grouped = scheme.codes == NBK_I4;
  const bool has_zero_points = grouped && !scheme.symmetric;
  const int64_t groups[] = {in->shape[0],
                            grouped ? nbk_div_ceil(in->shape[1], scheme.group_size) : 1};
  *out = (nbk_quantized){
      .struct_size = sizeof *out, .group = {1, grouped ? scheme.group_size : 0}, .codes = *in};
  out->codes.dtype = has_zero_points ? NBK_U4 : scheme.codes;
  TRY(llama_allocate_padded(pool, &out->codes, place->device));
  TRY(llama_allocate(pool, &out->scales, grouped ? place->dtype : NBK_F32, place->device, 2,
                     groups));
  // Whole zero points are subtracted from the codes exactly, and need no more than a byte each.
  if (has_zero_points)
    TRY(llama_allocate(pool, &out->zero_points, NBK_U8, place->device, 2, groups));
  const nbk_quantize_options options = {
      .struct_size = sizeof options,
      .rule = grouped && scheme.symmetric ? NBK_SCALE_FULL_RANGE : NBK_SCALE_DEFAULT};
  nbk_exec exec = *place->exec;
  nbk_view workspace;
  TRY_NBK(nbk_quantize_workspace(&exec.workspace_bytes, out, &options));
  TRY(ALLOCATE(pool, &workspace, NBK_U8, place->device, (int64_t)exec.workspace_bytes));
  exec.workspace = workspace.data;
  TRY_NBK(nbk_quantize(&exec, out, in, &options));
  if (!has_zero_points || place->device.kind != NBK_DEVICE_CPU) return true;
  // They are computed as bytes. The CPU reads them as nibbles too, but a GPU would widen them
  // again.
  const nbk_view bytes = out->zero_points;
  out->zero_points.dtype = NBK_U4;
  TRY(llama_allocate_padded(pool, &out->zero_points, place->device));
  return succeeded(nbk_cast(&exec, &out->zero_points, &bytes, NULL));
}

bool llama_needs_converting(const llama_placement *place, const nbk_quantized *matrix,
                            llama_scheme scheme) {
  return !nbk_view_is_present(&matrix->scales) &&
         (scheme.codes != NBK_DTYPE_NONE || matrix->codes.dtype != place->dtype ||
          !nbk_view_is_contiguous(&matrix->codes));
}

bool llama_convert(const llama_placement *place, llama_pool *pool, nbk_quantized *matrix,
                   llama_scheme scheme) {
  if (!llama_needs_converting(place, matrix, scheme)) return true;
  const nbk_view in = matrix->codes;
  if (scheme.codes != NBK_DTYPE_NONE) return quantize(place, pool, matrix, &in, scheme);
  TRY(llama_allocate(pool, &matrix->codes, place->dtype, place->device, 2, in.shape));
  return succeeded(nbk_cast(place->exec, &matrix->codes, &in, NULL));
}
