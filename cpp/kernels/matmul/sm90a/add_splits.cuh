// The second kernel of a split-K through the workspace.
#ifndef CPP_KERNELS_MATMUL_SM90A_ADD_SPLITS_CUH
#define CPP_KERNELS_MATMUL_SM90A_ADD_SPLITS_CUH

#include "cpp/kernels/matmul/tiled/params.cuh"

namespace nbk::matmul::sm90a {

Kernel<tiled::Params> find_adder(nbk_dtype x);

}  // namespace nbk::matmul::sm90a

#endif  // CPP_KERNELS_MATMUL_SM90A_ADD_SPLITS_CUH
