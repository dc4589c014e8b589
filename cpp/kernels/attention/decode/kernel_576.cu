// MLA's latent row.
#include "cpp/kernels/attention/decode/kernel.cuh"

namespace nbk::attention::decode {

template <>
KernelList compiled_kernels<NBK_LARGEST_KEY>() {
  static const CompiledKernel kOne =
      compile<NBK_LARGEST_KEY, Codec::kBf16, Codec::kBf16, Form::kAny>();
  return {&kOne, &kOne + 1};
}

}  // namespace nbk::attention::decode
