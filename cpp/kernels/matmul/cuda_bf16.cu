// The kernels for bf16 activations, apart from the others so that both compile at once.
#include "cpp/kernels/matmul/kernel.cuh"

nbk::Kernel<nbk::Job> nbk::bf16_kernel(int index) { return kernel_of<NBK_BF16>(index); }
