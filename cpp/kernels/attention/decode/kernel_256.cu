// A file for each size of head, so that they compile side by side.
#include "cpp/kernels/attention/decode/kernel.cuh"

namespace nbk::attention::decode {

template KernelList compiled_kernels<256>();

}  // namespace nbk::attention::decode
