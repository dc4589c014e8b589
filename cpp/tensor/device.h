// Where memory lives.
#ifndef NIBKERN_TENSOR_DEVICE_H
#define NIBKERN_TENSOR_DEVICE_H

#include <nibkern/tensor/status.h>

NBK_BEGIN_C

typedef int32_t nbk_device_kind;
enum {
  NBK_DEVICE_CPU = 0,
  NBK_DEVICE_CUDA = 1,
  NBK_DEVICE_PINNED = 2,  // Page-locked host memory, which the CPU and every GPU can reach.
};

typedef struct nbk_device {
  nbk_device_kind kind;
  int32_t index;  // The CUDA device ordinal; 0 for the other kinds.
} nbk_device;

NBK_CONSTEXPR nbk_device nbk_cpu(void) {
  const nbk_device device = {NBK_DEVICE_CPU, 0};
  return device;
}

NBK_CONSTEXPR nbk_device nbk_cuda(int32_t index) {
  const nbk_device device = {NBK_DEVICE_CUDA, index};
  return device;
}

NBK_CONSTEXPR nbk_device nbk_pinned(void) {
  const nbk_device device = {NBK_DEVICE_PINNED, 0};
  return device;
}

typedef struct nbk_cuda_info {
  uint32_t struct_size;
  int32_t architecture;  // 90 for sm_90.
  uint64_t memory_bytes;
  char name[256];
} nbk_cuda_info;

// How many GPUs there are. With none, *count is 0 and NBK_UNAVAILABLE's message says why.
NBK_API nbk_status nbk_cuda_count(int32_t *count);

// Fills `info`, whose struct_size the caller has set.
NBK_API nbk_status nbk_cuda_describe(nbk_cuda_info *info, int32_t index);

// Asks CUDA where memory lives. Managed memory counts as on the GPU that it was allocated for.
NBK_API nbk_status nbk_device_of(nbk_device *out, const void *data);

// Blocks until the work on a GPU's stream is done, and reports its failure if it had one. Then it
// does as nbk_check_faults. `stream` is a cudaStream_t. For the other kinds of device it is NULL,
// and there is no wait.
NBK_API nbk_status nbk_synchronize(nbk_device device, void *stream);

// NBK_INVALID if an op with no status word has met a fault (see exec.h) on this GPU, on any stream,
// since the last report. It names the cause, and clears it. It waits for nothing and makes no CUDA
// call, so it suits a program that synchronises by other means, and is safe during a capture.
NBK_API nbk_status nbk_check_faults(nbk_device device);

NBK_END_C

#endif  // NIBKERN_TENSOR_DEVICE_H
