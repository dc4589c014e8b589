#include "cpp/kernels/matmul/sm90a/wgmma_tile.cuh"

namespace nbk::matmul::sm90a {

template Kernel<tiled::Params> kernel_of<NBK_F16, Kind::kBytes>(int);

}  // namespace nbk::matmul::sm90a
