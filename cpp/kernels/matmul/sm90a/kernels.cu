// The tiled kernels on wgmma. Those whose weights need no widening are compiled here.
#include "cpp/kernels/matmul/sm90a/add_splits.cuh"
#include "cpp/kernels/matmul/sm90a/variant.cuh"
#include "cpp/kernels/matmul/sm90a/wgmma_tile.cuh"

namespace nbk::matmul::sm90a {
namespace {

template <Kind kKind>
Kernel<tiled::Params> for_x(nbk_dtype x, int tokens) {
  return x == NBK_F16 ? kernel_of<NBK_F16, kKind>(tokens) : kernel_of<NBK_BF16, kKind>(tokens);
}

Kernel<tiled::Params> find(nbk_dtype x, Kind kind, int tokens) {
  switch (kind) {
    case Kind::kPlain: return for_x<Kind::kPlain>(x, tokens);
    case Kind::kNibbles: return for_x<Kind::kNibbles>(x, tokens);
    case Kind::kBytes: return for_x<Kind::kBytes>(x, tokens);
    default: return kernel_of<NBK_F8_E4M3, Kind::kFp8>(tokens);
  }
}

constexpr tiled::Kernels kKernels = {true, find, find_adder};

}  // namespace

constexpr Variant<nbk_matmul_plan> kVariant = tiled::variant_of<kKernels>(90);

}  // namespace nbk::matmul::sm90a
