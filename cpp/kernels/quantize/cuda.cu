// Picks the passes of a quantization: one where a block can hold a group, else scales, then codes.
#include "cpp/kernels/quantize/cuda.cuh"

nbk_status nbk_quantize_cuda(const nbk_quantize_plan *plan, const nbk_site *site) {
  using namespace nbk::quantize;
  if (plan->computes_tensor_scale) NBK_TRY(launch_tensor_scale(*plan, *site));
  const bool has_packets = nbk_has_packets(&plan->layout, kPacket);
  nbk_quantize_plan rest = *plan;
  if (plan->computes_scales && !(has_packets && fits_one_pass(*plan))) {
    NBK_TRY(launch_scales(*plan, *site));
    rest.computes_scales = false;
  }
  return has_packets ? launch_packets(rest, *site) : launch_elements(rest, *site);
}

nbk_status nbk_quantize_cuda_load(nbk_queue queue) {
  NBK_TRY(nbk::quantize::preload_packets(queue));
  NBK_TRY(nbk::quantize::preload_elements(queue));
  return nbk::quantize::preload_scales(queue);
}
