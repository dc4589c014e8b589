// Every call into the CUDA runtime. cuda_runtime.c makes them; no_runtime.c reports
// NBK_UNAVAILABLE. All but nbk_runtime_select leave the caller's current device as they found it.
#ifndef CPP_TENSOR_RUNTIME_H
#define CPP_TENSOR_RUNTIME_H

#include <nibkern/tensor/device_types.h>
#include <nibkern/tensor/status.h>

NBK_BEGIN_C

// Where work goes, and which function to name if it fails.
typedef struct nbk_queue {
  const char *op;
  void *stream;
  int32_t device;
} nbk_queue;

typedef enum nbk_memory { NBK_MEMORY_PINNED, NBK_MEMORY_DEVICE, NBK_MEMORY_STREAM } nbk_memory;

// `rows` runs of `width` bytes. With several rows, neither pitch is below the width.
typedef struct nbk_block_copy {
  uint8_t *out;
  const uint8_t *in;
  int64_t width;
  int64_t rows;
  int64_t out_pitch;
  int64_t in_pitch;
} nbk_block_copy;

// A kernel with one parameter, which `arguments` points to.
typedef struct nbk_launch {
  const void *kernel;
  const void *arguments;
  int64_t blocks;
  int32_t threads;
  bool overlap;
  int32_t shared_bytes;
  int32_t cluster_blocks;  // 1 for no clusters.
} nbk_launch;

typedef struct nbk_gpu {
  int32_t architecture;  // 90 for compute capability 9.0.
  int32_t multiprocessors;
  int32_t shared_bytes;  // The most that one block can have.
} nbk_gpu;

// What a kernel has to work with on a device.
typedef struct nbk_resources {
  int32_t multiprocessors;
  int32_t shared_bytes;  // The most that one block can have.
  int32_t architecture;  // That the kernel was compiled for, which may be older than the card's.
} nbk_resources;

// Which gets the on-chip memory that a kernel's blocks leave: the next kernel's blocks, or L1.
typedef enum nbk_favour { NBK_FAVOUR_SHARED, NBK_FAVOUR_L1 } nbk_favour;

enum { NBK_MOST_MAP_AXES = 5 };

// A tensor whose boxes TMA copies. Axis 0 is contiguous, and elements outside it read as zeros.
typedef struct nbk_boxed_tensor {
  const void *data;       // At a multiple of 16 bytes.
  int32_t element_bytes;  // 1, 2, 4 or 8.
  int32_t rank;
  uint64_t shape[NBK_MOST_MAP_AXES];  // Each from 1 to 2^32.
  uint64_t
      pitches[NBK_MOST_MAP_AXES - 1];  // Of axes 1 and up, in bytes: multiples of 16 below 2^40.
  uint32_t box[NBK_MOST_MAP_AXES];     // Each up to 256. A row is a multiple of 16 bytes.
  // 0, or 32, 64 or 128, and then no less than a box's row. With rows of 128 bytes, that puts the
  // 16-byte pieces of row r in the order piece ^ r % 8.
  int32_t swizzle_bytes;
} nbk_boxed_tensor;

// A CUtensorMap.
typedef struct nbk_tensor_map {
  NBK_ALIGNAS(128) uint64_t opaque[16];
} nbk_tensor_map;

nbk_status nbk_runtime_count(const char *op, int32_t *count);
nbk_status nbk_runtime_describe(const char *op, int32_t device, nbk_cuda_info *info);
nbk_status nbk_runtime_synchronize(nbk_queue queue);
nbk_status nbk_runtime_is_idle(nbk_queue queue, bool *idle);
nbk_status nbk_runtime_select(nbk_queue queue);
// The new stream does not wait for the default one.
nbk_status nbk_runtime_create_stream(nbk_queue queue, void **stream);
void nbk_runtime_destroy_stream(void *stream);
nbk_status nbk_runtime_allocate(nbk_queue queue, nbk_memory memory, uint64_t bytes, void **data);
void nbk_runtime_release(nbk_queue queue, nbk_memory memory, void *data);
// Page-locks host memory unless that is done, and gives the GPU's address for it. Safe in a
// capture.
nbk_status nbk_runtime_pin(nbk_queue queue, void *data, uint64_t bytes, void **on_device);
nbk_status nbk_runtime_device_of(const char *op, const void *data, nbk_device *device);
nbk_status nbk_runtime_copy(nbk_queue queue, const nbk_block_copy *copy);
nbk_status nbk_runtime_gpu(nbk_queue queue, nbk_gpu *gpu);
// Whether the kernel has machine code or PTX that the queue's device takes.
nbk_status nbk_runtime_has_code(nbk_queue queue, const void *kernel, bool *has_code);
nbk_status nbk_runtime_load(nbk_queue queue, const void *kernel);
nbk_status nbk_runtime_resources(nbk_queue queue, const void *kernel, nbk_favour favour,
                                 nbk_resources *resources);
nbk_status nbk_runtime_tensor_map(nbk_queue queue, const nbk_boxed_tensor *tensor,
                                  nbk_tensor_map *map);
// How many of the launch's clusters run at once. A cluster stays within one GPC, and cards of one
// model differ in how their multiprocessors fall into those.
nbk_status nbk_runtime_resident_clusters(nbk_queue queue, const nbk_launch *launch,
                                         int32_t *clusters);
nbk_status nbk_runtime_launch(nbk_queue queue, const nbk_launch *launch);

// Refuses a stream that is being captured, for work that must wait on it.
nbk_status nbk_runtime_check_not_capturing(nbk_queue queue, const char *why);

NBK_END_C

#endif  // CPP_TENSOR_RUNTIME_H
