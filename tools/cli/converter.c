#include "tools/cli/converter.h"

#include "tools/cli/messages.h"

nbk_status converter_open(converter *self, nbk_dtype to, nbk_overflow overflow, nbk_device device) {
  *self = (converter){.options = {.struct_size = sizeof self->options, .overflow = overflow}};
  const int64_t shape[] = {CHUNK_ELEMENTS};
  if (device.kind != NBK_DEVICE_CUDA)
    return nbk_tensor_create(&self->result, to, device, 1, shape, NULL);
  TRY(nbk_tensor_create(&self->gpu_input, NBK_F64, device, 1, shape, NULL));
  TRY(nbk_tensor_create(&self->gpu_result, to, device, 1, shape, NULL));
  return nbk_tensor_create(&self->result, to, nbk_pinned(), 1, shape, NULL);
}

static nbk_status run_on_gpu(converter *self, const nbk_view *result, const nbk_view *chunk) {
  const nbk_view *room = &self->gpu_input.view;
  const int64_t count = chunk->shape[0];
  nbk_view input;
  nbk_view output;
  TRY(nbk_view_init(&input, room->data, chunk->dtype, room->device, 1, &count, NULL));
  TRY(nbk_view_slice(&output, &self->gpu_result.view, 0, 0, count, 1));
  TRY(nbk_copy(NULL, &input, chunk));
  TRY(nbk_cast(NULL, &output, &input, &self->options));
  TRY(nbk_copy_first(NULL, result, &self->gpu_result.view, count));
  return nbk_synchronize(room->device, NULL);
}

nbk_status converter_run(converter *self, nbk_view *result, const nbk_view *chunk) {
  TRY(nbk_view_slice(result, &self->result.view, 0, 0, chunk->shape[0], 1));
  if (self->gpu_input.storage) return run_on_gpu(self, result, chunk);
  return nbk_cast(NULL, result, chunk, &self->options);
}

void converter_close(converter *self) {
  nbk_tensor_destroy(&self->result);
  nbk_tensor_destroy(&self->gpu_input);
  nbk_tensor_destroy(&self->gpu_result);
}
