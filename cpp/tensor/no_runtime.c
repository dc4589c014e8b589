#include "cpp/tensor/error.h"
#include "cpp/tensor/runtime.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

static nbk_status unavailable(const char *op) {
  return NBK_FAIL(NBK_UNAVAILABLE, op, "this build of nibkern has no CUDA back end");
}

nbk_status nbk_runtime_count(const char *op, int32_t *count) { return unavailable(op); }

nbk_status nbk_runtime_describe(const char *op, int32_t device, nbk_cuda_info *info) {
  return unavailable(op);
}

nbk_status nbk_runtime_synchronize(nbk_queue queue) { return unavailable(queue.op); }

nbk_status nbk_runtime_is_idle(nbk_queue queue, bool *idle) { return unavailable(queue.op); }

nbk_status nbk_runtime_select(nbk_queue queue) { return unavailable(queue.op); }

nbk_status nbk_runtime_create_stream(nbk_queue queue, void **stream) {
  return unavailable(queue.op);
}

void nbk_runtime_destroy_stream(void *stream) {}

nbk_status nbk_runtime_check_not_capturing(nbk_queue queue, const char *why) {
  return unavailable(queue.op);
}

nbk_status nbk_runtime_allocate(nbk_queue queue, nbk_memory memory, uint64_t bytes, void **data) {
  return unavailable(queue.op);
}

void nbk_runtime_release(nbk_queue queue, nbk_memory memory, void *data) {}

nbk_status nbk_runtime_pin(nbk_queue queue, void *data, uint64_t bytes, void **on_device) {
  return unavailable(queue.op);
}

nbk_status nbk_runtime_device_of(const char *op, const void *data, nbk_device *device) {
  return unavailable(op);
}

nbk_status nbk_runtime_copy(nbk_queue queue, const nbk_block_copy *copy) {
  return unavailable(queue.op);
}

nbk_status nbk_runtime_gpu(nbk_queue queue, nbk_gpu *gpu) { return unavailable(queue.op); }

nbk_status nbk_runtime_has_code(nbk_queue queue, const void *kernel, bool *has_code) {
  return unavailable(queue.op);
}

nbk_status nbk_runtime_load(nbk_queue queue, const void *kernel) { return unavailable(queue.op); }

nbk_status nbk_runtime_resources(nbk_queue queue, const void *kernel, nbk_favour favour,
                                 nbk_resources *resources) {
  return unavailable(queue.op);
}

nbk_status nbk_runtime_tensor_map(nbk_queue queue, const nbk_boxed_tensor *tensor,
                                  nbk_tensor_map *map) {
  return unavailable(queue.op);
}

nbk_status nbk_runtime_resident_clusters(nbk_queue queue, const nbk_launch *launch,
                                         int32_t *clusters) {
  return unavailable(queue.op);
}

nbk_status nbk_runtime_launch(nbk_queue queue, const nbk_launch *launch) {
  return unavailable(queue.op);
}
