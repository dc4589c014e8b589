// The tiled kernels on mma.sync.
#include "cpp/kernels/matmul/tiled/mma_sync.cuh"
#include "cpp/kernels/matmul/tiled/variant.cuh"

namespace nbk::matmul::tiled {
namespace {

template <nbk_dtype kX>
Kernel<Params> kernel_of(Kind kind) {
  if (kind == Kind::kPlain) return multiply_tiles<MmaSyncTile<kX, Kind::kPlain>>;
  if (kind == Kind::kNibbles) return multiply_tiles<MmaSyncTile<kX, Kind::kNibbles>>;
  return multiply_tiles<MmaSyncTile<kX, Kind::kBytes>>;
}

Kernel<Params> find(nbk_dtype x, Kind kind, int) {
  if (kind == Kind::kFp8) return multiply_tiles<MmaSyncTile<NBK_F8_E4M3, Kind::kFp8>>;
  return x == NBK_F16 ? kernel_of<NBK_F16>(kind) : kernel_of<NBK_BF16>(kind);
}

constexpr Kernels kKernels = {false, find, nullptr};

}  // namespace

constexpr Variant<nbk_matmul_plan> kVariant = variant_of<kKernels>();

}  // namespace nbk::matmul::tiled
