#include "tests/support/cuda_check.cuh"
#include "tests/types/probe.h"
#include "tests/types/static_checks.h"

static_assert(NBK_LANES(uint2) == 4 && NBK_LANES(uint4) == 8 &&
              NBK_ELEMENT_DTYPE(uint4) == NBK_F16);
static_assert(NBK_LANES(__nv_bfloat162) == 2 && NBK_ELEMENT_DTYPE(__nv_fp8x4_e5m2) == NBK_F8_E5M2);
static_assert(static_checks::decodes<__half2> && !static_checks::decodes<int4>);

namespace {

__global__ void probe_each(probe_result *results) {
  probe(&results[blockIdx.x], blockIdx.x);
  // CUDA's own conversions agree on which lane is which.
  const nbk_f32x2 halves = nbk_to_float(__floats2half2_rn(1, 2));
  const nbk_f32x4 bytes = nbk_to_float(__nv_fp8x4_e4m3(make_float4(1, 2, 3, 4)));
  const int sum = nbk::plus{}(nbk::constant<1>{}, nbk::scale{2}(static_cast<int>(bytes.v[3])));
  results[blockIdx.x].wrong_packings += halves.v[1] != 2 || sum != 9;
}

}  // namespace

void probe_in_backend(probe_result *results, int count) {
  probe_result *on_gpu;
  check_cuda(cudaMalloc(&on_gpu, count * sizeof *results));
  probe_each<<<count, 1>>>(on_gpu);
  check_cuda(cudaGetLastError());
  check_cuda(cudaMemcpy(results, on_gpu, count * sizeof *results, cudaMemcpyDeviceToHost));
  check_cuda(cudaFree(on_gpu));
}
