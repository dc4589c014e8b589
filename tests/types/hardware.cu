#include <nibkern/types/words.h>

#include "tests/support/cuda_check.cuh"
#include "tests/types/hardware.h"

namespace {

constexpr unsigned kBlocks = 1 << 12;
constexpr unsigned kThreads = 1 << 8;
constexpr unsigned kPerThread = 1 << 12;

__device__ bool same_value(float a, float b) {
  return nbk_f32_bits(a) == nbk_f32_bits(b) || (isnan(a) && isnan(b));
}

template <nbk_dtype kDtype>
__global__ void sweep(sweep_result *result, nbk_overflow overflow) {
  constexpr nbk_format format = nbk_format_of(kDtype);
  constexpr auto mask = static_cast<uint32_t>(nbk_low_bits(format.bits));
  unsigned long long checked = 0;
  unsigned long long wrong = 0;
  for (unsigned i = 0; i < kPerThread; ++i, ++checked) {
    const uint32_t word = (blockIdx.x * kThreads + threadIdx.x) * kPerThread + i;
    // An odd factor permutes the words, so the high lane sees each of them too.
    const float inputs[] = {nbk_f32_from_bits(word), nbk_f32_from_bits(word * 2654435761U)};
    const uint32_t pair = nbk_encode_pair(format, inputs[0], inputs[1], overflow);
    float decoded[2];
    nbk_decode_pair(format, word, decoded);
    wrong += pair > nbk_low_bits(2 * format.bits);
    for (int lane = 0; lane < 2; ++lane) {
      const uint32_t portable = nbk_encode(format, inputs[lane], overflow, NBK_ROUND_NEAREST_EVEN);
      const int shift = lane * format.bits;
      wrong += !same_value(nbk_decode(format, pair >> shift & mask), nbk_decode(format, portable));
      wrong += !same_value(decoded[lane], nbk_decode(format, word >> shift & mask));
    }
  }
  atomicAdd(&result->checked, checked);
  atomicAdd(&result->wrong, wrong);
}

}  // namespace

sweep_result sweep_all_inputs(nbk_dtype dtype, nbk_overflow overflow) {
  sweep_result *on_gpu;
  check_cuda(cudaMalloc(&on_gpu, sizeof *on_gpu));
  check_cuda(cudaMemset(on_gpu, 0, sizeof *on_gpu));
#define SWEEP(ID) \
  if (dtype == NBK_##ID) sweep<NBK_##ID><<<kBlocks, kThreads>>>(on_gpu, overflow);
  HARDWARE_FORMATS(SWEEP)
#undef SWEEP
  check_cuda(cudaGetLastError());
  sweep_result result;
  check_cuda(cudaMemcpy(&result, on_gpu, sizeof result, cudaMemcpyDeviceToHost));
  check_cuda(cudaFree(on_gpu));
  return result;
}
