#include <inttypes.h>
#include <nibkern/tensor/tensor.h>
#include <nibkern/types/arithmetic.h>
#include <stdlib.h>

#include "cpp/tensor/check.h"
#include "cpp/tensor/runtime.h"
#include "cpp/tensor/storage.h"

enum { FIRST_OPTIONS_SIZE = 24, FIRST_ALLOCATOR_SIZE = 32 };

// What cudaMalloc gives, and DLPack expects.
static const uint64_t host_alignment = 256;

typedef struct allocation {
  nbk_storage storage;
  nbk_allocator allocator;  // Zero for the built-in ones.
  nbk_device device;
  nbk_memory memory;
  void *stream;
  void *data;
  uint64_t bytes;
} allocation;

static nbk_status read_allocator(const char *op, const nbk_allocator *given, nbk_allocator *known) {
  NBK_TRY(nbk_read_sized(op, "allocator", given, FIRST_ALLOCATOR_SIZE, known, sizeof *known));
  if (known->reserved != 0) {
    return NBK_FAIL(NBK_UNSUPPORTED, op, "allocator->reserved is %u, not 0", known->reserved);
  }
  if (given && (!known->allocate || !known->release)) {
    return NBK_FAIL(NBK_INVALID, op, "allocator needs both allocate and release");
  }
  return NBK_OK;
}

static nbk_status read_options(const char *op, const nbk_tensor_options *given, allocation *plan) {
  nbk_tensor_options options;
  NBK_TRY(nbk_read_sized(op, "options", given, FIRST_OPTIONS_SIZE, &options, sizeof options));
  if (options.flags & ~(uint32_t)NBK_TENSOR_STREAM_ORDERED) {
    return NBK_FAIL(NBK_UNSUPPORTED, op, "options->flags is 0x%x, which has unknown bits",
                    options.flags);
  }
  const bool ordered = options.flags & NBK_TENSOR_STREAM_ORDERED;
  if (ordered && plan->device.kind != NBK_DEVICE_CUDA) {
    return NBK_FAIL(NBK_UNSUPPORTED, op, "NBK_TENSOR_STREAM_ORDERED is for GPU memory only");
  }
  if (options.stream && !ordered) {
    return NBK_FAIL(NBK_INVALID, op, "options->stream needs NBK_TENSOR_STREAM_ORDERED");
  }
  plan->stream = options.stream;
  plan->memory = ordered ? NBK_MEMORY_STREAM : NBK_MEMORY_DEVICE;
  if (plan->device.kind == NBK_DEVICE_PINNED) plan->memory = NBK_MEMORY_PINNED;
  return read_allocator(op, options.allocator, &plan->allocator);
}

static nbk_status allocate(const char *op, allocation *self) {
  if (self->allocator.allocate) {
    self->data =
        self->allocator.allocate(self->allocator.context, self->device, self->bytes, self->stream);
  } else if (self->device.kind == NBK_DEVICE_CPU) {
    self->data = aligned_alloc(host_alignment, nbk_round_up(self->bytes, host_alignment));
  } else {
    const nbk_queue queue = {op, self->stream, self->device.index};
    const nbk_status status = nbk_runtime_allocate(queue, self->memory, self->bytes, &self->data);
    if (status != NBK_OUT_OF_MEMORY) return status;
    self->data = NULL;
  }
  if (self->data) return NBK_OK;
  return NBK_FAIL(NBK_OUT_OF_MEMORY, op, "cannot allocate %" PRIu64 " bytes of %s memory",
                  self->bytes, self->device.kind == NBK_DEVICE_CUDA ? "GPU" : "host");
}

static void release(nbk_storage *storage) {
  const allocation *self = (const allocation *)storage;
  if (self->allocator.release) {
    self->allocator.release(self->allocator.context, self->device, self->data, self->bytes,
                            self->stream);
  } else if (self->device.kind == NBK_DEVICE_CPU) {
    free(self->data);
  } else {
    nbk_runtime_release((nbk_queue){"nbk_tensor_destroy", self->stream, self->device.index},
                        self->memory, self->data);
  }
}

static nbk_status create(const char *op, nbk_tensor *tensor, nbk_dtype dtype, nbk_device device,
                         int32_t rank, const int64_t *shape, const nbk_tensor_options *options) {
  NBK_TRY(nbk_contiguous_layout(op, &tensor->view, dtype, device, rank, shape));
  allocation plan = {
      .storage = {release}, .device = device, .bytes = (uint64_t)nbk_view_bytes(&tensor->view)};
  NBK_TRY(read_options(op, options, &plan));
  if (plan.bytes == 0) return NBK_OK;
  NBK_TRY(allocate(op, &plan));
  allocation *owned = malloc(sizeof *owned);
  if (!owned) {
    release(&plan.storage);
    return NBK_FAIL(NBK_OUT_OF_MEMORY, op, "the host is out of memory");
  }
  *owned = plan;
  tensor->view.data = plan.data;
  tensor->storage = &owned->storage;
  return NBK_OK;
}

nbk_status nbk_tensor_create(nbk_tensor *out, nbk_dtype dtype, nbk_device device, int32_t rank,
                             const int64_t *shape, const nbk_tensor_options *options) {
  NBK_REQUIRE_POINTER(__func__, out);
  // Built aside, because `shape` may point into `out`.
  nbk_tensor tensor = {0};
  const nbk_status status = create(__func__, &tensor, dtype, device, rank, shape, options);
  *out = status == NBK_OK ? tensor : (nbk_tensor){0};
  return status;
}

void nbk_tensor_destroy(nbk_tensor *tensor) {
  if (!tensor) return;
  nbk_storage *storage = nbk_tensor_move(tensor).storage;
  if (storage) storage->release(storage);
  free(storage);
}
