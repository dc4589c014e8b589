// The kernels that fuse a decode step's append with its attention.
#include "cpp/kernels/attention/append_attention/kernel.cuh"

namespace nbk::attention::fused {
namespace {

template <int kHead>
CompiledKernel compile(nbk_dtype format) {
  using Bf16 = KernelConfig<kHead, NBK_BF16>;
  return {format == NBK_BF16 ? append_and_attend<Bf16>
                             : append_and_attend<KernelConfig<kHead, NBK_F16>>,
          sizeof(typename Bf16::SharedStorage)};
}

}  // namespace

CompiledKernel compiled_kernel(int head_size, nbk_dtype format) {
  if (head_size == 64) return compile<64>(format);
  return head_size == 128 ? compile<128>(format) : compile<256>(format);
}

}  // namespace nbk::attention::fused
