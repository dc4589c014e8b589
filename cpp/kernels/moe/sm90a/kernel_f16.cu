#include "cpp/kernels/moe/sm90a/kernel.cuh"

namespace nbk::moe::sm90a {

template Kernel<Params> kernel_of<NBK_F16>(Kind);

}  // namespace nbk::moe::sm90a
