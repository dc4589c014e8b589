#include "cpp/kernels/moe/decode/kernel.cuh"

namespace nbk::moe::decode {

template Kernel<Params> kernel_of<NBK_F16>(Kind);

}  // namespace nbk::moe::decode
