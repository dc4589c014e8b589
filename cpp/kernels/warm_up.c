#include <nibkern/kernels/warm_up.h>

#include "cpp/tensor/check.h"
#include "cpp/tensor/faults.h"

// Weak, so that warming up links no op into a program that does not call it.
#define NBK_OP(op) \
  nbk_status nbk_##op##_cuda_load(nbk_queue queue) __attribute__((weak, visibility("hidden")));
#include "cpp/kernels/op_list.inc"
#undef NBK_OP

nbk_status nbk_warm_up(nbk_device device) {
  NBK_TRY(nbk_check_device(__func__, "device", device));
  if (device.kind != NBK_DEVICE_CUDA) return NBK_OK;
  const nbk_queue queue = {__func__, NULL, device.index};
  uint32_t *fault_word;
  NBK_TRY(nbk_find_fault_word(queue, &fault_word));
#define NBK_OP(op) \
  if (nbk_##op##_cuda_load) NBK_TRY(nbk_##op##_cuda_load(queue));
#include "cpp/kernels/op_list.inc"
#undef NBK_OP
  return NBK_OK;
}
