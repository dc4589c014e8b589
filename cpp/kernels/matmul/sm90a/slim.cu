// The slim decode kernels.
#include "cpp/kernels/matmul/decode/slim.cuh"

namespace nbk::matmul::decode::slim {
namespace {

// In the order of nbk_slim_tile.
#define NBK_EACH_TILE(codec, ...)                                                            \
  {multiply_slim<kX, codec, __VA_ARGS__, 1, 1>, multiply_slim<kX, codec, __VA_ARGS__, 2, 1>, \
   multiply_slim<kX, codec, __VA_ARGS__, 1, 2>}

// In the order of nbk_slim_format.
template <nbk_dtype kX>
constexpr Kernel<Params> kKernels[NBK_SLIM_FORMATS][NBK_SLIM_TILES] = {
    NBK_EACH_TILE(NBK_CODEC_INT4, GroupQuantParams<kX, true, 2>),
    NBK_EACH_TILE(NBK_CODEC_INT4, TileQuantParams<kX, false>),
    NBK_EACH_TILE(NBK_CODEC_INT4, TileQuantParams<kX, true>),
    NBK_EACH_TILE(NBK_CODEC_E4M3, TileQuantParams<kX, false>),
    NBK_EACH_TILE(NBK_CODEC_E4M3, NoQuantParams),
    NBK_EACH_TILE(NBK_CODEC_PLAIN, NoQuantParams)};

}  // namespace

Kernel<Params> kernel_for(nbk_dtype x, int format, int warp_tile) {
  return (x == NBK_F16 ? kKernels<NBK_F16> : kKernels<NBK_BF16>)[format][warp_tile];
}

}  // namespace nbk::matmul::decode::slim
