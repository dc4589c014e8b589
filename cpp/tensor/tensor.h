// Tensors that own their memory. Creating and destroying one allocates, and may block unless it is
// stream-ordered.
#ifndef NIBKERN_TENSOR_TENSOR_H
#define NIBKERN_TENSOR_TENSOR_H

#include <nibkern/tensor/view.h>
#include <nibkern/types/owner.h>

NBK_BEGIN_C

typedef struct nbk_storage nbk_storage;

// A view and the memory behind it. The view may be replaced by another of that memory. With NULL
// storage it owns nothing, so a zeroed tensor may be destroyed. This layout is frozen.
typedef struct nbk_tensor {
  nbk_view view;
  nbk_storage *storage;
} nbk_tensor;

// The engine's own allocator. The struct is copied; `context` must outlive the tensors.
typedef struct nbk_allocator {
  uint32_t struct_size;
  uint32_t reserved;  // 0
  void *context;
  // Returns NULL when it has no memory. Never asked for 0 bytes. `stream` is that of the options.
  void *(*allocate)(void *context, nbk_device device, uint64_t bytes, void *stream);
  void (*release)(void *context, nbk_device device, void *data, uint64_t bytes, void *stream);
} nbk_allocator;

enum {
  // Allocates and releases in the order of `stream`, with no wait (cudaMallocAsync unless there
  // is an allocator). For GPU memory only. The stream must outlive the tensor.
  NBK_TENSOR_STREAM_ORDERED = 1,
};

typedef struct nbk_tensor_options {
  uint32_t struct_size;
  uint32_t flags;
  void *stream;                    // Needs NBK_TENSOR_STREAM_ORDERED.
  const nbk_allocator *allocator;  // NULL: the built-in ones, which align to 256 bytes.
} nbk_tensor_options;

// A contiguous tensor with undefined contents. `options` may be NULL. What `out` held is
// overwritten, not destroyed; on failure it is zeroed.
NBK_API nbk_status nbk_tensor_create(nbk_tensor *out, nbk_dtype dtype, nbk_device device,
                                     int32_t rank, const int64_t *shape,
                                     const nbk_tensor_options *options);

// Releases the memory and zeroes the tensor. NULL is allowed.
NBK_API void nbk_tensor_destroy(nbk_tensor *tensor);

// Returns the tensor, with its ownership, and zeroes `from`.
NBK_INLINE nbk_tensor nbk_tensor_move(nbk_tensor *from) {
  const nbk_tensor moved = *from;
  __builtin_memset(from, 0, sizeof *from);
  return moved;
}

NBK_END_C

#ifdef __cplusplus
namespace nbk {
// nbk::tensor t; nbk_tensor_create(t.put(), ...); nbk_cast(exec, &t->view, ...);
using tensor = owner<nbk_tensor, nbk_tensor_destroy>;
}  // namespace nbk
#endif

#endif  // NIBKERN_TENSOR_TENSOR_H
