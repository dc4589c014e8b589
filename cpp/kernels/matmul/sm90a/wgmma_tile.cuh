// The tiled kernel's tensor-core instructions on Hopper. See MmaSyncTile for what each does.
#ifndef CPP_KERNELS_MATMUL_SM90A_WGMMA_TILE_CUH
#define CPP_KERNELS_MATMUL_SM90A_WGMMA_TILE_CUH

#include "cpp/kernels/common/device/ptx/wgmma.cuh"
#include "cpp/kernels/matmul/tiled/kernel.cuh"

namespace nbk::matmul::sm90a {

using tiled::Kind;

template <nbk_dtype kFormat, Kind kKindOfWeights, int kTileTokens>
struct WgmmaTile {
  static constexpr nbk_dtype kX = kFormat;
  static constexpr Kind kKind = kKindOfWeights;
  static constexpr int kTokens = kTileTokens;
  static constexpr int kBlocks =
      kKind == Kind::kNibbles && kTokens <= NBK_MOST_SHARING_TOKENS ? 2 : 1;
  static constexpr int kStep = 4;
  static constexpr bool kHasClusters = true;
  static constexpr bool kHasSplits = true;
  static constexpr bool kTakesAnyStrides = kKind == Kind::kFp8;
  using Sums = float[kTokens / 2];

  // For each thread. With 128 tokens, a consumer's three sets of accumulators alone take 192.
  static constexpr int kFirstRegisters = kBlocks == 2 ? 80 : 168;
  static constexpr int kProducerRegisters = kKind == Kind::kFp8                         ? 72
                                            : kBlocks == 2                              ? 32
                                            : kKind == Kind::kNibbles && kTokens == 128 ? 24
                                                                                        : 40;
  __device__ __forceinline__ static void become_producer() {
    shrink_registers<kProducerRegisters>();
  }
  __device__ __forceinline__ static void become_consumer() {
    grow_registers<(3 * kFirstRegisters - kProducerRegisters) / 2>();
  }

  __device__ __forceinline__ static void wait_for_all_but_last() { wgmma_wait<1>(); }
  template <int kPending = 0>
  __device__ __forceinline__ static void wait_for(Sums &sums) {
    wgmma_wait_for<kPending>(sums);
  }

  template <int kChunks>
  __device__ __forceinline__ static void start(Sums &sums, const uint32_t (&pairs)[kChunks][4],
                                               uint32_t x, int first, bool accumulates) {
    const uint64_t b = wgmma_descriptor(x + first / 4 * kTokens * kTileRowBytes + first % 4 * 32);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < kChunks; ++i)
      wgmma<kX>(sums, pairs[i], b + i * kNextChunk, accumulates || i > 0);
    wgmma_commit();
  }

  __device__ __forceinline__ static int direct_offset(const tiled::Params &params) {
    return params.config.stage.codes +
           (warp_index() & tiled::kGroupWarps) * NBK_TILE * kTileRowBytes;
  }

  __device__ __forceinline__ static void start_direct(Sums &sums, uint32_t codes, uint32_t x) {
    const uint64_t a = wgmma_descriptor(codes);
    const uint64_t b = wgmma_descriptor(x);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < kTileRowBytes / 32; ++i)
      wgmma<kX>(sums, a + i * kNextChunk, b + i * kNextChunk, i > 0);
    wgmma_commit();
  }

 private:
  static constexpr uint64_t kNextChunk = 32 / 16;  // In a descriptor.
};

// Defined here and instantiated in files of their own, so that they compile side by side.
template <nbk_dtype kX, Kind kKind>
Kernel<tiled::Params> kernel_of(int tokens) {
  if (tokens == 16) return tiled::multiply_tiles<WgmmaTile<kX, kKind, 16>>;
  if (tokens == 32) return tiled::multiply_tiles<WgmmaTile<kX, kKind, 32>>;
  if (tokens == 64) return tiled::multiply_tiles<WgmmaTile<kX, kKind, 64>>;
  return tiled::multiply_tiles<WgmmaTile<kX, kKind, 128>>;
}

extern template Kernel<tiled::Params> kernel_of<NBK_F16, Kind::kNibbles>(int);
extern template Kernel<tiled::Params> kernel_of<NBK_BF16, Kind::kNibbles>(int);
extern template Kernel<tiled::Params> kernel_of<NBK_F16, Kind::kBytes>(int);
extern template Kernel<tiled::Params> kernel_of<NBK_BF16, Kind::kBytes>(int);

}  // namespace nbk::matmul::sm90a

#endif  // CPP_KERNELS_MATMUL_SM90A_WGMMA_TILE_CUH
