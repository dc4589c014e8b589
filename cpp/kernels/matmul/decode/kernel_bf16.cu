// The kernels for bf16 activations, apart from the others so that both compile at once.
#include "cpp/kernels/matmul/decode/kernel.cuh"

namespace nbk::matmul::decode {

Kernel<Params> bf16_kernel(int index) { return kernel_of<NBK_BF16>(index); }

}  // namespace nbk::matmul::decode
