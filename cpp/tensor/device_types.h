// The types of device.h, apart from its functions, for the code that those are built on.
#ifndef NIBKERN_TENSOR_DEVICE_TYPES_H
#define NIBKERN_TENSOR_DEVICE_TYPES_H

#include <nibkern/types/config.h>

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

NBK_END_C

#endif  // NIBKERN_TENSOR_DEVICE_TYPES_H
