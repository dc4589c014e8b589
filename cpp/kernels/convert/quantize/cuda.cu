// Picks the passes of a quantization: one where a block can hold a group, else scales, then codes.
#include "cpp/kernels/convert/quantize/cuda.cuh"

nbk_status nbk_quantize_cuda(const nbk_quantize_plan *plan, const nbk_launch_context *context) {
  using namespace nbk::quantize;
  if (plan->computes_tensor_scale) NBK_TRY(launch_tensor_scale(*plan, *context));
  const bool has_packets = nbk_has_packets(&plan->quantizer.layout, kPacket);
  nbk_quantize_plan rest = *plan;
  if (plan->computes_scales && !(has_packets && fits_one_pass(*plan))) {
    NBK_TRY(launch_scales(*plan, *context));
    rest.computes_scales = false;
  }
  return has_packets ? launch_packets(rest, *context) : launch_elements(rest, *context);
}

nbk_status nbk_quantize_cuda_load(nbk_queue queue) {
  NBK_TRY(nbk::quantize::preload_packets(queue));
  NBK_TRY(nbk::quantize::preload_elements(queue));
  return nbk::quantize::preload_scales(queue);
}
