#include <nibkern/kernels/warm_up.h>

#include "cpp/kernels/append/plan.h"
#include "cpp/kernels/argmax/plan.h"
#include "cpp/kernels/attention/plan.h"
#include "cpp/kernels/cast/plan.h"
#include "cpp/kernels/copy_pages/plan.h"
#include "cpp/kernels/dequantize/plan.h"
#include "cpp/kernels/embed/plan.h"
#include "cpp/kernels/fill/plan.h"
#include "cpp/kernels/gate/plan.h"
#include "cpp/kernels/gather/plan.h"
#include "cpp/kernels/matmul/plan.h"
#include "cpp/kernels/merge/plan.h"
#include "cpp/kernels/quantize/plan.h"
#include "cpp/kernels/rms_norm/plan.h"
#include "cpp/kernels/sample/plan.h"
#include "cpp/kernels/weight/plan.h"
#include "cpp/tensor/check.h"

nbk_status nbk_warm_up(nbk_device device) {
  NBK_TRY(nbk_check_device(__func__, "device", device));
  if (device.kind != NBK_DEVICE_CUDA) return NBK_OK;
  const nbk_queue queue = {__func__, NULL, device.index};
  uint32_t *fault_word;
  NBK_TRY(nbk_find_fault_word(queue, &fault_word));
  NBK_TRY(nbk_cast_cuda_load(queue));
  NBK_TRY(nbk_fill_cuda_load(queue));
  NBK_TRY(nbk_quantize_cuda_load(queue));
  NBK_TRY(nbk_dequantize_cuda_load(queue));
  NBK_TRY(nbk_pack_cuda_load(queue));
  NBK_TRY(nbk_unpack_cuda_load(queue));
  NBK_TRY(nbk_merge_cuda_load(queue));
  NBK_TRY(nbk_append_cuda_load(queue));
  NBK_TRY(nbk_attention_cuda_load(queue));
  NBK_TRY(nbk_copy_pages_cuda_load(queue));
  NBK_TRY(nbk_gather_cuda_load(queue));
  NBK_TRY(nbk_embed_cuda_load(queue));
  NBK_TRY(nbk_rms_norm_cuda_load(queue));
  NBK_TRY(nbk_gate_cuda_load(queue));
  NBK_TRY(nbk_argmax_cuda_load(queue));
  NBK_TRY(nbk_sample_cuda_load(queue));
  return nbk_matmul_cuda_load(queue);
}
