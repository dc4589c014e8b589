#include "tools/cli/quantizer.h"

#include <math.h>

#include "tools/cli/loss.h"
#include "tools/cli/messages.h"

static nbk_status create_buffers(quantizer_buffers *buffers, nbk_device device, int64_t elements) {
  const int64_t shape[] = {elements};
  TRY(nbk_tensor_create(&buffers->originals, NBK_F32, device, 1, shape, NULL));
  TRY(nbk_tensor_create(&buffers->codes, NBK_U8, device, 1, shape, NULL));
  TRY(nbk_tensor_create(&buffers->scales, NBK_F32, device, 1, shape, NULL));
  TRY(nbk_tensor_create(&buffers->zero_points, NBK_I8, device, 1, shape, NULL));
  return nbk_tensor_create(&buffers->restored, NBK_F32, device, 1, shape, NULL);
}

static void destroy_buffers(quantizer_buffers *buffers) {
  nbk_tensor_destroy(&buffers->originals);
  nbk_tensor_destroy(&buffers->codes);
  nbk_tensor_destroy(&buffers->scales);
  nbk_tensor_destroy(&buffers->zero_points);
  nbk_tensor_destroy(&buffers->restored);
}

nbk_status quantizer_open(quantizer *self, const quantize_options *options, int64_t widest_row) {
  *self = (quantizer){.scheme = options->scheme,
                      .group_size = options->group_size,
                      .zero_points = options->zero_points,
                      .short_scales = options->scheme->grouped_by_default && !options->symmetric};
  const int64_t elements = nbk_max(8 * nbk_round_up(widest_row, 8), QUANTIZER_ELEMENTS);
  const nbk_device device = options->common.device;
  if (device.kind == NBK_DEVICE_CUDA) TRY(create_buffers(&self->gpu, device, elements));
  TRY(nbk_tensor_create(&self->zero_point_words, NBK_U32, nbk_cpu(), 1, (int64_t[]){elements / 8},
                        NULL));
  TRY(nbk_tensor_create(&self->gathered, NBK_F32, nbk_cpu(), 1, &elements, NULL));
  return create_buffers(&self->host, nbk_cpu(), elements);
}

// An f32 scale for every 32 weights would cost a whole bit each.
nbk_dtype quantizer_scale_dtype(const quantizer *self, nbk_dtype weights) {
  return self->short_scales && weights == NBK_F32 ? NBK_BF16 : weights;
}

void quantizer_close(quantizer *self) {
  destroy_buffers(&self->host);
  destroy_buffers(&self->gpu);
  nbk_tensor_destroy(&self->zero_point_words);
  nbk_tensor_destroy(&self->gathered);
}

// A stored row is padded to at most a multiple of eight codes.
int64_t quantizer_rows(int64_t width) {
  return nbk_max(QUANTIZER_ELEMENTS / nbk_round_up(width, 8) / 8, 1) * 8;
}

static nbk_status matrix_in(nbk_view *out, const nbk_tensor *buffer, nbk_dtype dtype,
                            const int64_t *shape, const int64_t *strides) {
  return nbk_view_init(out, buffer->view.data, dtype, buffer->view.device, 2, shape, strides);
}

// Fills the codes, scales and restored values of buffers that are on the device of `rows`.
static nbk_status round_trip(const quantizer *self, const quantizer_buffers *buffers,
                             const nbk_view *rows) {
  const nbk_dtype dtype = self->scheme->dtype;
  const int64_t width = rows->shape[1];
  const int64_t strides[] = {scheme_row_bytes(self->scheme, width) * 8 / nbk_dtype_bits(dtype), 1};
  const int64_t groups[] = {rows->shape[0], self->group_size ? width / self->group_size : 1};
  nbk_quantized result = {.struct_size = sizeof result, .group = {1, self->group_size}};
  nbk_view restored;
  TRY(matrix_in(&result.codes, &buffers->codes, dtype, rows->shape, strides));
  TRY(matrix_in(&result.scales, &buffers->scales, quantizer_scale_dtype(self, rows->dtype), groups,
                NULL));
  if (self->zero_points)
    TRY(matrix_in(&result.zero_points, &buffers->zero_points, NBK_I8, groups, NULL));
  TRY(matrix_in(&restored, &buffers->restored, NBK_F32, rows->shape, NULL));

  // The rules by which compressed-tensors computes its own scales.
  const nbk_quantize_options options = {.struct_size = sizeof options,
                                        .rule = scheme_is_packed(self->scheme) && !self->zero_points
                                                    ? NBK_SCALE_FULL_RANGE
                                                    : NBK_SCALE_DEFAULT};
  nbk_exec exec = {.struct_size = sizeof exec};
  nbk_tensor workspace;
  TRY(nbk_quantize_workspace(&exec.workspace_bytes, &result, &options));
  TRY(nbk_tensor_create(&workspace, NBK_U8, rows->device, 1,
                        (int64_t[]){(int64_t)exec.workspace_bytes}, NULL));
  exec.workspace = workspace.view.data;
  const nbk_dequantize_options exactly = {sizeof exactly, NBK_OVERFLOW_NONFINITE};
  nbk_status status = nbk_quantize(&exec, &result, rows, &options);
  if (status == NBK_OK) status = nbk_dequantize(NULL, &restored, &result, &exactly);
  if (status == NBK_OK && self->gpu.codes.storage) status = nbk_synchronize(rows->device, NULL);
  nbk_tensor_destroy(&workspace);
  return status;
}

static nbk_status round_trip_on_gpu(const quantizer *self, const quantized_rows *sizes,
                                    int64_t scales, const nbk_view *rows) {
  const quantizer_buffers *host = &self->host;
  const quantizer_buffers *gpu = &self->gpu;
  const int64_t scale_words = nbk_div_ceil((int64_t)sizes->scale_bytes, 4);
  nbk_view input;
  TRY(matrix_in(&input, &gpu->originals, rows->dtype, rows->shape, NULL));
  TRY(nbk_copy(NULL, &input, rows));
  TRY(round_trip(self, gpu, &input));
  TRY(nbk_copy_first(NULL, &host->codes.view, &gpu->codes.view, (int64_t)sizes->code_bytes));
  TRY(nbk_copy_first(NULL, &host->scales.view, &gpu->scales.view, scale_words));
  if (self->zero_points)
    TRY(nbk_copy_first(NULL, &host->zero_points.view, &gpu->zero_points.view, scales));
  TRY(nbk_copy_first(NULL, &host->restored.view, &gpu->restored.view, nbk_view_count(rows)));
  return nbk_synchronize(input.device, NULL);
}

static nbk_status add_errors(error_sums *sums, const quantizer_buffers *host,
                             const nbk_view *rows) {
  nbk_view widened;
  TRY(matrix_in(&widened, &host->originals, NBK_F32, rows->shape, NULL));
  TRY(nbk_cast(NULL, &widened, rows, NULL));
  const float *originals = widened.data;
  const float *restored = host->restored.view.data;
  const double too_large = loss_limits_of(rows->dtype).high;
  error_sums total = *sums;
  for (int64_t i = 0, count = nbk_view_count(rows); i < count; ++i) {
    const float error = fabsf(restored[i] - originals[i]);
    total.squared_errors += (double)error * error;
    total.squared_values += (double)originals[i] * originals[i];
    total.overflowed += fabsf(restored[i]) >= too_large;
    total.flushed += (restored[i] == 0) & (originals[i] != 0);
    if (error > total.largest_error) total.largest_error = error;
  }
  *sums = total;
  return NBK_OK;
}

double error_percent(const error_sums *sums) {
  return sums->squared_values > 0 ? 100 * sqrt(sums->squared_errors / sums->squared_values) : 0;
}

static nbk_status run_contiguous(quantizer *self, quantized_rows *out, error_sums *sums,
                                 const nbk_view *rows) {
  const int64_t width = rows->shape[1];
  const int64_t groups = self->group_size ? width / self->group_size : 1;
  const int64_t scales = rows->shape[0] * groups;
  *out = (quantized_rows){
      .codes = self->host.codes.view.data,
      .code_bytes = (uint64_t)(rows->shape[0] * scheme_row_bytes(self->scheme, width)),
      .scales = self->host.scales.view.data,
      .scale_bytes =
          (uint64_t)(scales * nbk_dtype_bits(quantizer_scale_dtype(self, rows->dtype)) / 8)};
  TRY(self->gpu.codes.storage ? round_trip_on_gpu(self, out, scales, rows)
                              : round_trip(self, &self->host, rows));
  scheme_store_rows(self->scheme, self->host.codes.view.data, rows->shape[0], width);
  if (self->zero_points) {
    uint32_t *words = self->zero_point_words.view.data;
    scheme_store_zero_points(words, self->host.zero_points.view.data, rows->shape[0], groups);
    out->zero_points = words;
    out->zero_point_bytes = (uint64_t)(nbk_div_ceil(rows->shape[0], 8) * groups) * sizeof *words;
  }
  return add_errors(sums, &self->host, rows);
}

nbk_status quantizer_run(quantizer *self, quantized_rows *out, error_sums *sums,
                         const nbk_view *rows) {
  if (nbk_view_is_contiguous(rows)) return run_contiguous(self, out, sums, rows);
  nbk_view gathered;
  TRY(matrix_in(&gathered, &self->gathered, rows->dtype, rows->shape, NULL));
  TRY(nbk_cast(NULL, &gathered, rows, NULL));
  return run_contiguous(self, out, sums, &gathered);
}
