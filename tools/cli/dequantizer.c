#include "tools/cli/dequantizer.h"

#include "tools/cli/messages.h"

enum { ALIGNMENT = 256 };

static nbk_status reserve(nbk_tensor *buffer, nbk_dtype dtype, nbk_device device, int64_t count) {
  if (buffer->storage && buffer->view.shape[0] >= count) return NBK_OK;
  nbk_tensor_destroy(buffer);
  return nbk_tensor_create(buffer, dtype, device, 1, &count, NULL);
}

// From `data` to the end of the last element. 0 for a view that is absent.
static int64_t span_bytes(const nbk_view *view) {
  int64_t last = view->offset;
  for (int32_t axis = 0; axis < view->rank; ++axis)
    last += (view->shape[axis] - 1) * view->strides[axis];
  return nbk_div_ceil((last + 1) * nbk_dtype_bits(view->dtype), 8);
}

// Each view goes as plain bytes and keeps its strides, so rows may end inside a byte.
static nbk_status upload(dequantizer *self, nbk_quantized *in) {
  int64_t total = 0;
  for (int i = 0; i < NBK_QUANTIZED_PARTS; ++i)
    total += nbk_round_up(span_bytes(nbk_quantized_part(in, i)), ALIGNMENT);
  TRY(reserve(&self->uploads, NBK_U8, self->device, total));
  uint8_t *room = self->uploads.view.data;
  for (int i = 0; i < NBK_QUANTIZED_PARTS; ++i) {
    nbk_view *part = nbk_quantized_part(in, i);
    const int64_t bytes = span_bytes(part);
    if (bytes == 0) continue;
    nbk_view from;
    nbk_view to;
    TRY(nbk_view_init(&from, part->data, NBK_U8, nbk_cpu(), 1, &bytes, NULL));
    TRY(nbk_view_init(&to, room, NBK_U8, self->device, 1, &bytes, NULL));
    TRY(nbk_copy(NULL, &to, &from));
    part->data = room;
    part->device = self->device;
    room += nbk_round_up(bytes, ALIGNMENT);
  }
  return NBK_OK;
}

nbk_status reserve_floats(nbk_view *floats, nbk_tensor *buffer, nbk_device device, int64_t count) {
  TRY(reserve(buffer, NBK_F32, device, count));
  return nbk_view_slice(floats, &buffer->view, 0, 0, count, 1);
}

static nbk_status dequantize(const nbk_view *floats, const nbk_quantized *in) {
  nbk_view shaped;
  TRY(nbk_view_reshape(&shaped, floats, in->codes.rank, in->codes.shape));
  if (!nbk_view_is_present(&in->scales)) return nbk_cast(NULL, &shaped, &in->codes, NULL);
  // What overflows f32 stays infinite, so that it is counted, and the cast decides what it becomes.
  const nbk_dequantize_options options = {sizeof options, NBK_OVERFLOW_NONFINITE};
  return nbk_dequantize(NULL, &shaped, in, &options);
}

nbk_status dequantizer_run(dequantizer *self, nbk_view *floats, const nbk_quantized *in) {
  const int64_t count = nbk_view_count(&in->codes);
  TRY(reserve_floats(floats, &self->floats, nbk_cpu(), count));
  if (self->device.kind != NBK_DEVICE_CUDA) return dequantize(floats, in);
  nbk_quantized uploaded = *in;
  nbk_view on_gpu;
  TRY(upload(self, &uploaded));
  TRY(reserve_floats(&on_gpu, &self->gpu_floats, self->device, count));
  TRY(dequantize(&on_gpu, &uploaded));
  TRY(nbk_copy(NULL, floats, &on_gpu));
  return nbk_synchronize(self->device, NULL);
}

void dequantizer_close(dequantizer *self) {
  nbk_tensor_destroy(&self->floats);
  nbk_tensor_destroy(&self->gpu_floats);
  nbk_tensor_destroy(&self->uploads);
}
