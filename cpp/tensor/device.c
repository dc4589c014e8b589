#include <nibkern/tensor/device.h>
#include <string.h>

#include "cpp/tensor/check.h"
#include "cpp/tensor/faults.h"

enum { FIRST_INFO_SIZE = 272 };
_Static_assert(sizeof(nbk_cuda_info) == FIRST_INFO_SIZE, "when it grows, write only struct_size");

nbk_status nbk_cuda_count(int32_t *count) {
  NBK_REQUIRE_POINTER(__func__, count);
  *count = 0;
  return nbk_runtime_count(__func__, count);
}

nbk_status nbk_cuda_describe(nbk_cuda_info *info, int32_t index) {
  NBK_REQUIRE_POINTER(__func__, info);
  NBK_TRY(nbk_check_device(__func__, "the device", nbk_cuda(index)));
  nbk_cuda_info known;
  NBK_TRY(nbk_read_sized(__func__, "info", info, FIRST_INFO_SIZE, &known, sizeof known));
  NBK_TRY(nbk_runtime_describe(__func__, index, &known));
  *info = known;
  return NBK_OK;
}

nbk_status nbk_device_of(nbk_device *out, const void *data) {
  NBK_REQUIRE_POINTER(__func__, out);
  NBK_REQUIRE_POINTER(__func__, data);
  return nbk_runtime_device_of(__func__, data, out);
}

nbk_status nbk_synchronize(nbk_device device, void *stream) {
  NBK_TRY(nbk_check_device(__func__, "device", device));
  if (device.kind != NBK_DEVICE_CUDA) return nbk_check_no_stream(__func__, stream);
  NBK_TRY(nbk_runtime_synchronize((nbk_queue){__func__, stream, device.index}));
  return nbk_take_faults(__func__, device.index);
}

nbk_status nbk_check_faults(nbk_device device) {
  NBK_TRY(nbk_check_device(__func__, "device", device));
  return device.kind == NBK_DEVICE_CUDA ? nbk_take_faults(__func__, device.index) : NBK_OK;
}
